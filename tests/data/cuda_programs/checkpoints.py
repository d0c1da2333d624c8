import copy
import io

import torch

model = torch.nn.Linear(3, 3).cuda()
file = io.BytesIO()
torch.save(model.state_dict(), file)
file.seek(0)
twin = copy.deepcopy(model)
twin.load_state_dict(torch.load(file, map_location="cuda:0"))
assert torch.equal(twin.weight.cpu(), model.weight.cpu())
