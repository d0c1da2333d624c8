import torch

with torch.profiler.profile() as profile:
    torch.ones(4, device="cuda").sum()
print(profile.key_averages().table())
