# /// script
# dependencies = ["helper"]
# [tool.torch-repro]
# title = "Op breaks"
# seen-on = "1.2.0"
# workaround-edit = { old = "torch.op()", new = "torch.op" }
# ///
from pathlib import Path

import beside
import torch

print(beside.NAME, Path(__file__).with_name("beside.txt").read_text())
torch.op()
