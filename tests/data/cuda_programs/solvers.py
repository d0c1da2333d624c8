import torch

matrix = (torch.eye(5) * 3).cuda()
torch.linalg.solve(matrix, matrix)
torch.linalg.lstsq(matrix, matrix)
torch.cholesky_solve(matrix, torch.linalg.cholesky(matrix))
torch.linalg.slogdet(matrix)
torch.linalg.eigvals(matrix)
