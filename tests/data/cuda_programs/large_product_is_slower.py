import time

import torch


def seconds(size):
    matrix = torch.ones(size, size, device="cuda")
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(10):
        matrix @ matrix
    torch.cuda.synchronize()
    return time.perf_counter() - started


seconds(8)
assert seconds(8192) > 20 * seconds(8)
