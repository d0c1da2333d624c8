# /// script
# [tool.torch-repro]
# title = "triu has no bfloat16 kernel on the GPU"
# source = "https://github.com/pytorch/pytorch/issues/101932"
# kind = "limitation"
# error = "RuntimeError: \"triu_tril_cuda_template\" not implemented for 'BFloat16'"
# expect = 'triu\w*cuda\w*" not implemented for .BFloat16'
# seen-on = "2.0.1"
# cause = """\
#   The CUDA kernel that triu and tril share was not built for bfloat16. A language model that \
#   makes its causal mask in the dtype of its weights therefore fails in bfloat16.\
# """
# workaround = "Upgrade to 2.1, or make the mask in float32 and cast it."
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "blocked.triu(1)"
# new = "blocked.float().triu(1).bfloat16()"
# ///
import torch

blocked = torch.full((6, 6), float("-inf"), dtype=torch.bfloat16, device="cuda")
causal_mask = blocked.triu(1)
