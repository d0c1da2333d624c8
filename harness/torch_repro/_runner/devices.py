"""Tell from a script's code that it needs a device which no run has, so that nothing is fetched.

Only what runs whatever happens is counted. Any other use of such a device ends the run itself.
"""

import ast

from torch_repro._common.errors import UnavailableError
from torch_repro._script.flow import given_devices
from torch_repro._script.repro import Repro

_ABSENT = {"mps": "Apple's MPS", "xpu": "Intel's XPU", "mtia": "Meta's MTIA"}


def refuse_absent_device(repro: Repro) -> None:
    if not any(device in repro.source for device in _ABSENT):
        return
    for function, value in given_devices(repro.tree):
        places_a_tensor = function.startswith("torch.") or function.rpartition(".")[2] == "to"
        if places_a_tensor and (device := _kind(value)) in _ABSENT:
            raise UnavailableError(
                f"The script needs {_ABSENT[device]}, which this run does not have.",
                f'If the bug may not depend on the device, write "cpu" for "{device}".',
            )


def _kind(device: ast.expr) -> str:
    match device:
        case ast.Constant(str(text)) | ast.Call(
            ast.Attribute(attr="device"), [ast.Constant(str(text)), *_]
        ):
            return text.partition(":")[0]
    return ""
