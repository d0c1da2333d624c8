# /// script
# [tool.torch-repro]
# title = "torch.load refuses a checkpoint saved with pickle protocol 4"
# source = "https://github.com/pytorch/pytorch/issues/118092"
# kind = "limitation"
# seen-on = "2.6.0"
# cause = """\
#   The restricted unpickler behind weights_only=True lacks instructions that protocol 4 added, \
#   such as FRAME (149). From 2.6 it is the default, so even a file of plain tensors is refused.\
# """
# workaround = """\
#   Save with the default protocol, or pass weights_only=False for a file that you trust.\
# """
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = ", pickle_protocol=4"
# new = ""
# ///
import io

import torch

torch.set_num_threads(1)
stream = io.BytesIO()
torch.save({"embeddings": torch.eye(3)}, stream, pickle_protocol=4)
stream.seek(0)
torch.load(stream)
