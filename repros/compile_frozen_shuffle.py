# /// script
# [tool.torch-repro]
# title = "random.shuffle in a compiled function gives the same order on every call"
# source = "https://github.com/pytorch/pytorch/issues/197085"
# kind = "bug"
# seen-on = "2.16.0"
# cause = """\
#   Dynamo carries out random.shuffle while it traces, and keeps the permutation as a constant. \
#   Later calls reuse it and draw nothing from Python's generator.\
# """
# workaround = """\
#   Shuffle outside the compiled code, or in a function wrapped in torch._dynamo.disable.\
# """
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "random.shuffle(order)"
# new = "torch._dynamo.disable(lambda: random.shuffle(order))()"
# ///
import random

import torch

torch.set_num_threads(1)


def permute(x):
    order = list(range(8))
    random.shuffle(order)
    return x[order]


def three_draws(function):
    random.seed(0)
    return [function(torch.arange(8)).tolist() for _ in range(3)]


compiled = torch.compile(permute, backend="eager")
compiled(torch.arange(8))
assert three_draws(compiled) == three_draws(permute), "the compiled shuffle does not draw afresh"
