import torch

for dtype in (torch.float16, torch.float32, torch.complex64):
    matrix = torch.ones(3, 16, 16, device="cuda", dtype=dtype)
    torch.baddbmm(matrix, matrix, matrix)
    torch.nn.functional.linear(matrix[0], matrix[1], matrix[2, 0])
    torch.einsum("bij,j->bi", matrix, matrix[0, 0])
    torch.dot(matrix[0, 0], matrix[0, 1])
