from torch_repro._cli.main import main

main()
