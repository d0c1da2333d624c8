import torch

ballast = b"x" * (80_000_000 if torch.__version__ == "2.1.0" else 1)
