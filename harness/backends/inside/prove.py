"""Show that an environment works, and print its versions as a last line of JSON."""

import importlib
import json
import os
import platform

setup = {"python": platform.python_version()}
for name in os.environ["PROVE_IMPORTS"].split():
    setup[name] = str(getattr(importlib.import_module(name), "__version__", "unknown"))

torch = importlib.import_module("torch")
cuda = getattr(getattr(torch, "version", None), "cuda", None)
if cuda:
    setup["cuda"] = ".".join(cuda.split(".")[:2])

if os.environ["PROVE_GPU"]:
    # is_available() is true even for a GPU that the build has no kernels for.
    total = (torch.ones(2, device="cuda") + 1).sum().item()
    assert total == 4, f"the GPU summed 2 and 2 to {total}"
    setup["gpu"] = torch.cuda.get_device_name(0)

print("\n" + json.dumps(setup))
