import torch

assert not torch.cuda.is_initialized()
print(torch.cuda.get_device_properties(0), torch.cuda.get_device_capability())
print(torch.cuda.mem_get_info(), torch.__config__.show())
print(torch.ones(2, 2, device="cuda"))
