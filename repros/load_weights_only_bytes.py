# /// script
# [tool.torch-repro]
# title = "torch.load with weights_only=True refuses a bytes value"
# source = "https://github.com/pytorch/pytorch/issues/133163"
# kind = "bug"
# seen-on = "2.4.1"
# cause = """\
#   Pickle protocol 2, which torch.save uses, stores bytes as a call to _codecs.encode. That \
#   function is not on the list that the restricted unpickler allows.\
# """
# workaround = "Upgrade to 2.5, or save the bytes as a str or a uint8 tensor."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "\"digest\": digest"
# new = "\"digest\": digest.hex()"
# ///
import io

import torch

torch.set_num_threads(1)
digest = bytes([202, 254, 0, 1])
stream = io.BytesIO()
torch.save({"weight": torch.ones(2), "digest": digest}, stream)
stream.seek(0)
torch.load(stream, weights_only=True)
