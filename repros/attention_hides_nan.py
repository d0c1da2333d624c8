# /// script
# [tool.torch-repro]
# title = "CPU attention turns a NaN query into zeros"
# source = "https://github.com/pytorch/pytorch/issues/141128"
# kind = "bug"
# seen-on = "2.5.1"
# cause = """\
#   The fused CPU kernel returns zeros for a query that holds NaN, as it does for a fully masked \
#   row. The unfused math kernel passes the NaN on, so only the fused one hides that a model has \
#   diverged.\
# """
# workaround = """\
#   Upgrade to 2.6, or turn the flash kernel off; the switch in torch.backends.cuda also applies \
#   to the CPU.\
# """
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "out = "
# new = "with torch.backends.cuda.sdp_kernel(enable_flash=False):\n    out = "
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
query = torch.rand(1, 1, 3, 4)
query[0, 0, 1] = float("nan")
memory = torch.rand(1, 1, 64, 4)
out = torch.nn.functional.scaled_dot_product_attention(query, memory, memory)
expected = (query @ memory.transpose(2, 3) / 2).softmax(-1) @ memory
assert torch.equal(out.isnan(), expected.isnan()), "attention turned a NaN query into numbers"
