# /// script
# [tool.torch-repro]
# title = "torchvision.transforms.functional_tensor cannot be imported"
# source = "https://github.com/AUTOMATIC1111/stable-diffusion-webui/issues/13985"
# kind = "change"
# seen-on = "2.2.0"
# cause = """\
#   torchvision made this module private, and removed the old name in 0.17. Libraries that import \
#   from it fail at start-up.\
# """
# workaround = "Import from torchvision.transforms.functional."
# devices = ["cpu"]
# [tool.torch-repro.workaround-edit]
# old = "import torchvision.transforms.functional_tensor"
# new = "import torchvision.transforms.functional"
# ///
import torchvision.transforms.functional_tensor
