# /// script
# [tool.torch-repro]
# title = "A compiled module reports training=True after eval()"
# source = "https://github.com/pytorch/pytorch/issues/132986"
# kind = "bug"
# seen-on = "2.4.1"
# cause = """\
#   The wrapper that torch.compile returns forwards assignments to the original module, but keeps \
#   a training flag of its own. eval() changes only the original's flag, so the model is in eval \
#   mode while the wrapper says that it is not.\
# """
# workaround = "Read the flag from the original module."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "not compiled.training"
# new = "not model.training"
# ///
import torch

torch.set_num_threads(1)
model = torch.nn.Dropout()
compiled = torch.compile(model, backend="eager")
compiled.eval()
assert not compiled.training, "the compiled module says that it is training after eval()"
