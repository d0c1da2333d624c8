# /// script
# [tool.torch-repro]
# title = "torch.export fails on a forward method with an autocast block"
# source = "https://github.com/pytorch/pytorch/issues/131829"
# kind = "bug"
# seen-on = "2.4.1"
# cause = """\
#   Export records entering an autocast block as a node of the graph, even if the block disables \
#   autocast. That node has no example value, so export's own verifier rejects the graph.\
# """
# workaround = "Remove the autocast block from the model that you export."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "with torch.autocast(\"cpu\", enabled=False):\n            return"
# new = "return"
# ///
import torch

torch.set_num_threads(1)


class Angles(torch.nn.Module):
    def forward(self, position):
        with torch.autocast("cpu", enabled=False):
            return position.float().cos()


torch.export.export(Angles(), (torch.arange(4),))
