# /// script
# [tool.torch-repro]
# title = "GradScaler refuses a model that was cast to float16"
# source = "PyTorch forum: Input type (c10::Half) and bias type (float) should be the same"
# kind = "mistake"
# error = "ValueError: Attempting to unscale FP16 gradients."
# seen-on = "2.3.0"
# cause = """\
#   Casting the model to float16 makes its gradients float16 too. GradScaler refuses to unscale \
#   those, since that would flush the small values that scaling had saved.\
# """
# workaround = "Leave the parameters in float32, and let autocast do the casting."
# [tool.torch-repro.workaround-edit]
# old = ".to(device, torch.float16)"
# new = ".to(device)"
# ///
import torch

if torch.cuda.is_available():
    device, scaler, autocast = "cuda", torch.cuda.amp.GradScaler(), torch.cuda.amp.autocast()
else:
    device, scaler = "cpu", torch.amp.GradScaler("cpu")
    autocast = torch.autocast("cpu", dtype=torch.float16)

model = torch.nn.Conv2d(3, 8, 3).to(device, torch.float16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with autocast:
    loss = model(torch.ones(1, 3, 9, 9, device=device).half()).float().mean()
scaler.scale(loss).backward()
scaler.step(optimizer)
