# /// script
# [tool.torch-repro]
# title = "A shuffling DataLoader fails when tensors are on the GPU by default"
# source = "https://github.com/pytorch/pytorch/issues/62152"
# kind = "bug"
# error = "RuntimeError: Expected a 'cuda' device type for generator but found 'cpu'"
# expect = "Expected a 'cuda(:0)?' (device type for generator|generator device) but found 'cpu'"
# seen-on = "1.9.0"
# cause = """\
#   From 1.9, the random sampler draws its permutation with a CPU generator of its own. It names \
#   no device for the permutation, which is therefore made on the default one, the GPU.\
# """
# workaround = """\
#   Leave the default on the CPU, and move the model and each batch to the GPU yourself.\
# """
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "torch.set_default_tensor_type(torch.cuda.FloatTensor)\n"
# new = ""
# ///
import torch

torch.set_default_tensor_type(torch.cuda.FloatTensor)
loader = torch.utils.data.DataLoader(range(8), batch_size=4, shuffle=True)
batch = next(iter(loader)).to("cuda")
