# /// script
# [tool.torch-repro]
# title = "A jagged nested tensor with lengths cannot be moved to the GPU"
# source = "https://github.com/pytorch/pytorch/issues/137336"
# kind = "bug"
# error = "KeyError: <weakref at 0x7f715290dc10; to 'Tensor' at 0x7f715c327880>"
# expect = "KeyError: <weakref at .*Tensor"
# seen-on = "2.5.1"
# cause = """\
#   A jagged tensor's ragged size is registered under its lengths if it has them, and otherwise \
#   under its offsets. The copy to another device always looks it up under the offsets.\
# """
# workaround = """\
#   Upgrade to 2.6, or move the values, offsets and lengths to the GPU and build the nested tensor \
#   there.\
# """
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "tokens, starts, lengths)"
# new = "tokens.cuda(), starts.cuda(), lengths.cuda())"
# ///
import torch

tokens = torch.ones(12, 2)
starts, lengths = torch.tensor([0, 5, 12]), torch.tensor([3, 6])
batch = torch.nested.nested_tensor_from_jagged(tokens, starts, lengths)
batch.to("cuda")
