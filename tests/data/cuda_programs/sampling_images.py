import torch
from torch.nn import functional

images = torch.ones(1, 2, 6, 6, device="cuda", requires_grad=True)
grid = functional.affine_grid(
    torch.eye(2, 3, device="cuda")[None], [1, 2, 6, 6], align_corners=True
)
functional.grid_sample(images, grid, align_corners=True).sum().backward()
for mode in ("nearest", "bilinear", "bicubic", "area"):
    functional.interpolate(images, scale_factor=2, mode=mode).sum().backward()
functional.fold(functional.unfold(images, 2), (6, 6), 2).sum().backward()
