# /// script
# [tool.torch-repro]
# title = "torch.export fails on an LSTM that is on the GPU"
# source = "https://github.com/pytorch/pytorch/issues/126339"
# kind = "bug"
# error = "RuntimeError: Cannot access data pointer of Tensor (e.g. FakeTensor, FunctionalTensor)."
# expect = "Cannot access data pointer of Tensor|_cudnn_rnn_flatten_weight"
# seen-on = "2.5.1"
# cause = """\
#   When export swaps a recurrent layer's weights for fake tensors, the layer packs them into one \
#   buffer for cuDNN again. That step compares their addresses, and a fake tensor has none. Up to \
#   2.2 it fails earlier, since the packing operator has no rule for fake tensors.\
# """
# workaround = "Upgrade to 2.11, or turn cuDNN off while you export."
# devices = ["cuda"]
# [tool.torch-repro.workaround-edit]
# old = "torch.export.export("
# new = "with torch.backends.cudnn.flags(enabled=False):\n    torch.export.export("
# ///
import torch


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.LSTM(6, 4)

    def forward(self, words):
        return self.encoder(words)[0]


model = Tagger().to("cuda")
torch.export.export(model, (torch.zeros(3, 2, 6, device="cuda"),))
