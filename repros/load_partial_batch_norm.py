# /// script
# [tool.torch-repro]
# title = "A partial load_state_dict resets the batch count of BatchNorm"
# source = "https://github.com/pytorch/pytorch/issues/110361"
# kind = "bug"
# seen-on = "2.0.1"
# cause = """\
#   BatchNorm takes a state dict with no version metadata for an old checkpoint, and fills in a \
#   missing num_batches_tracked with zero. With momentum=None, the next batch then replaces the \
#   running statistics.\
# """
# workaround = """\
#   Upgrade to 2.2, or merge the partial state into the model's own state dict, and load that.\
# """
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "(partial, strict=False)"
# new = "({**norm.state_dict(), **partial})"
# ///
import torch

torch.set_num_threads(1)
norm = torch.nn.BatchNorm1d(1, momentum=None)
early, late = torch.tensor([[1.0], [3.0]]), torch.tensor([[7.0], [9.0]])
norm(early)
partial = {"bias": torch.ones(1)}
norm.load_state_dict(partial, strict=False)
norm(late)
got, want = norm.running_mean.item(), torch.cat([early, late]).mean().item()
assert got == want, f"the running mean forgot earlier batches: {got} instead of {want}"
