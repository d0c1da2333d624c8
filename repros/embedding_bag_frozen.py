# /// script
# [tool.torch-repro]
# title = "A frozen EmbeddingBag fails when per_sample_weights needs a gradient"
# source = "https://github.com/pytorch/pytorch/issues/136457"
# kind = "bug"
# expect = "isDifferentiableType"
# seen-on = "2.4.1"
# cause = """\
#   embedding_bag picks its forward-only kernel whenever the table needs no gradient, without \
#   looking at per_sample_weights. Autograd then tries to track all of that kernel's outputs, and \
#   an internal assertion fails on the integer ones.\
# """
# workaround = """\
#   Upgrade to 2.6, or let the table require a gradient and leave it out of the optimiser.\
# """
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "freeze=True"
# new = "freeze=False"
# ///
import torch

torch.set_num_threads(1)
table = torch.nn.EmbeddingBag.from_pretrained(torch.ones(6, 2), freeze=True, mode="sum")
bags = torch.tensor([[0, 1], [2, 3]])
importance = torch.ones(2, 2, requires_grad=True)
table(bags, per_sample_weights=importance).sum().backward()
