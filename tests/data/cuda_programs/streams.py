import torch

side = torch.cuda.Stream(priority=-1)
batch = torch.ones(100).pin_memory()
with torch.cuda.stream(side):
    moved = batch.to("cuda", non_blocking=True) * 2
torch.cuda.current_stream().wait_stream(side)
moved.record_stream(torch.cuda.current_stream())
del moved
torch.cuda.empty_cache()
torch.cuda.memory_summary()
assert torch.cuda.max_memory_allocated() > 0
