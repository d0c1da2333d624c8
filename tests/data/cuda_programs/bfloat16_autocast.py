import torch

model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.Linear(8, 8)).cuda()
with torch.autocast("cuda", torch.bfloat16):
    model(torch.ones(1, 2, 8, device="cuda")).sum().backward()
