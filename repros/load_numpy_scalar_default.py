# /// script
# [tool.torch-repro]
# title = "torch.load refuses a checkpoint that holds a NumPy scalar"
# source = "https://github.com/suno-ai/bark/issues/626"
# kind = "change"
# seen-on = "2.6.0"
# cause = """\
#   From 2.6, torch.load defaults to weights_only=True, which limits what a file may construct. \
#   NumPy's types are not on the list that it allows, nor are argparse.Namespace and your own \
#   classes.\
# """
# workaround = "Save plain Python numbers, or pass weights_only=False for a file that you trust."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "numpy.float64(0.25)"
# new = "float(numpy.float64(0.25))"
# ///
import io

import numpy
import torch

torch.set_num_threads(1)
stream = io.BytesIO()
torch.save({"best_loss": numpy.float64(0.25)}, stream)
stream.seek(0)
torch.load(stream)
