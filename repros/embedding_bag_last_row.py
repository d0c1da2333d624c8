# /// script
# [tool.torch-repro]
# title = "EmbeddingBag loses the last bag of a 2D input with include_last_offset"
# source = "https://github.com/pytorch/pytorch/issues/167974"
# kind = "bug"
# seen-on = "2.8.0"
# cause = """\
#   For a 2D input, embedding_bag makes the offsets itself, one for the start of each row. With \
#   include_last_offset=True the last of these is read as the end of the data, so the output is \
#   one row short.\
# """
# workaround = "Pass include_last_offset=False for a 2D input."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "include_last_offset=True"
# new = "include_last_offset=False"
# ///
import torch

torch.set_num_threads(1)
table = torch.arange(12.0).view(6, 2)
bags = torch.tensor([[0, 1], [2, 3], [4, 5]])
out = torch.nn.functional.embedding_bag(bags, table, mode="sum", include_last_offset=True)
assert out.tolist() == table[bags].sum(1).tolist(), "embedding_bag lost the last bag"
