# /// script
# [tool.torch-repro]
# title = "RMSNorm returns zeros for large float16 values"
# source = "https://github.com/pytorch/pytorch/pull/133085"
# kind = "bug"
# seen-on = "2.4.1"
# cause = """\
#   rms_norm squares its input in float16, which overflows for any value of 256 or more. The mean \
#   square is then infinite, and the whole row is scaled to zero.\
# """
# workaround = "Upgrade to 2.6, or normalise in float32 and cast the result back."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "rms_norm(hidden, (4,), eps=1e-6)"
# new = "rms_norm(hidden.float(), (4,), eps=1e-6).half()"
# ///
import torch

torch.set_num_threads(1)
hidden = torch.tensor([[300.0, -20.0, 5.0, 40.0]]).half()  # 300 squared exceeds float16
out = torch.nn.functional.rms_norm(hidden, (4,), eps=1e-6)
exact = hidden.double()
expected = exact / exact.square().mean().sqrt()
assert torch.allclose(out.double(), expected, atol=0.01), "rms_norm overflowed in float16"
