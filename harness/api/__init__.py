"""One module for each command. The command line and `torch_repro` both call these."""
