# /// script
# [tool.torch-repro]
# title = "One load with assign=True makes later loads of that state share weights"
# source = "https://github.com/pytorch/pytorch/issues/188166"
# kind = "bug"
# seen-on = "2.8.0"
# cause = """\
#   load_state_dict writes its assign flag into the metadata of the caller's state dict, and \
#   leaves it there. A later plain load reads the flag, and adopts the state's tensors in place of \
#   copying them.\
# """
# workaround = "Give the load with assign=True a deep copy of the state dict."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "teacher.load_state_dict(state,"
# new = "import copy\nteacher.load_state_dict(copy.deepcopy(state),"
# ///
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
state = torch.nn.Linear(2, 1).state_dict()
want = state["weight"].tolist()
teacher, student = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
teacher.load_state_dict(state, assign=True)
student.load_state_dict(state)
student(torch.ones(2)).backward()
torch.optim.SGD(student.parameters(), lr=1.0).step()
got = teacher.weight.tolist()
assert got == want, f"training one model changed the other: {got} instead of {want}"
