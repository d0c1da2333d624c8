import torch


def step(values):
    return values.sin().matmul(values).sum()


values = torch.ones(4, 4, device="cuda", requires_grad=True)
torch.compile(step, backend="aot_eager", fullgraph=True)(values).backward()
torch.compile(step)(values)
