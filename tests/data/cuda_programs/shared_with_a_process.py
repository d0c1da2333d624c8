import torch
from torch import multiprocessing


def double(rank, values):
    values *= 2


if __name__ == "__main__":
    multiprocessing.spawn(double, (torch.ones(3, device="cuda"),))
