# /// script
# [tool.torch-repro]
# title = "bfloat16 matmul on the CPU loses precision"
# source = "https://github.com/pytorch/pytorch/issues/83863"
# kind = "bug"
# seen-on = "1.12.1"
# cause = """\
#   Without oneDNN, the fallback kernel adds its products up in bfloat16. That type has 8 bits of \
#   precision, so 256 plus 1 rounds back to 256.\
# """
# workaround = "Upgrade to 2.1, or multiply in float32."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "torch.mm(left, right)"
# new = "torch.mm(left.float(), right.float())"
# ///
import torch

torch.set_num_threads(1)
torch.backends.mkldnn.enabled = False
depth = 512
left = torch.ones(4, depth).to(torch.bfloat16)
right = torch.ones(depth, 4).to(torch.bfloat16)
got = torch.mm(left, right).float()[0, 0].item()
assert got == depth, f"bfloat16 matmul lost precision: {got} instead of {depth}"
