"""Names are followed to torch where that is sure, and nowhere else."""

import pytest
from marked import check
from packaging.version import Version

SCRIPTS = {
    "imports": """
        import torch._six  # lost
        from torch._six import inf, string_classes  # lost
        from torch.utils.data.dataset import Dataset, T_co  # lost
        from torch._six import *  # lost
        import torchvision.transforms.functional_tensor as F  # lost
        import importlib
        importlib.import_module("torch._six")  # lost
        print(inf, F.rgb_to_grayscale)
    """,
    "aliases": """
        import torch as th
        from torch.optim import lr_scheduler as schedules
        Step = schedules.StepLR
        t = th
        t._six.inf  # lost
        Step(optimizer, 1, verbose=True)  # lost
        Step(optimizer, 1)
    """,
    "a function that only raises": """
        from torch import symeig
        alias = torch.symeig
        symeig(x)  # lost
        alias(x)  # lost
    """,
    "star imports": """
        from torch.utils.data.dataset import *
        from torch.optim.lr_scheduler import *
        StepLR(optimizer, 1, verbose=True)  # lost
        def f(StepLR):
            StepLR(optimizer, 1, verbose=True)
    """,
    "a star import with a rival": """
        from torch.optim.lr_scheduler import *
        from elsewhere import *
        StepLR(optimizer, 1, verbose=True)
    """,
    "shadowing": """
        def parameter(torch):
            torch.symeig(x)
        def local():
            import numpy as torch
            torch.symeig(x)
        def outer():
            def inner():
                torch.symeig(x)  # lost
        [torch.symeig(x) for torch in things]
        lambda torch: torch.symeig(x)
        class Holder:
            torch = other
            torch.symeig(x)
            def method(self):
                torch.symeig(x)  # lost
    """,
    "rebinding": """
        from torch import symeig
        symeig(x)  # lost
        from mine import symeig
        symeig(x)
        from torch import eig
        if fast:
            from mine import eig
        eig(x)
        from torch import lstsq
        def replace():
            global lstsq
            lstsq = other
        lstsq(a, b)
    """,
    "subclasses": """
        from torch.optim.lr_scheduler import StepLR, _LRScheduler
        class ByName(_LRScheduler):
            def __init__(self, optimizer, verbose):
                super().__init__(optimizer, verbose=verbose)  # lost
                super(ByName, self).__init__(optimizer, -1, verbose)  # lost
                _LRScheduler.__init__(self, optimizer, -1, verbose)  # lost
                super().__init__(optimizer, -1)
                _LRScheduler.__init__(self, optimizer, -1)
                self.print_lr(True, 0, 1)  # lost
        class Plain(StepLR):
            pass
        class Own(StepLR):
            def print_lr(self): ...
            def step(self):
                self.print_lr()
        class Mixed(Unknown, StepLR):
            def __init__(self):
                super().__init__(verbose=True)
                self.print_lr()
        Plain(optimizer, 1, verbose=True)  # lost
        ByName(optimizer, verbose=True)
        class Sampler(torch.utils.data.Sampler[int]):
            def __init__(self, data):
                super().__init__(data)  # lost
                super().__init__()
    """,
    "values of a sure class": """
        x = torch.randn(3, 3)
        x.symeig()  # lost
        (x @ x.t()).double()[:2].symeig()  # lost
        x.numpy().symeig()
        def f(a: torch.Tensor, b):
            a.symeig()  # lost
            b.symeig()
            a = wrap(a)
            a.symeig()
        class Trainer:
            def __init__(self):
                self.schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
            def log(self):
                self.schedule.print_lr(True, 0, 1)  # lost
    """,
    "annotations": """
        def f(x: torch._six.string_classes):  # lost
            y: torch._six.string_classes = x
        def g(x: "torch._six.string_classes"): ...
    """,
    "what no release has": """
        torch.no_such_function(verbose=True)
        torch.ops.mine.symeig(x)
        torch.nn.Linear(1, 1).weight.whatever
    """,
}

PROJECTS = {
    "re-exports": {
        "src/lib/__init__.py": "from . import compat\nfrom .compat import *",
        "src/lib/compat.py": """
            import torch as th
            from torch.optim.lr_scheduler import StepLR
            from torch._six import inf  # lost
            class Base(StepLR): ...
        """,
        "main.py": """
            import lib.compat
            from lib import StepLR, inf, Base
            lib.compat.th.symeig(inf)  # lost
            StepLR(optimizer, 1, verbose=True)  # lost
            class Mine(Base):
                def __init__(self):
                    super().__init__(optimizer, 1, verbose=True)  # lost
        """,
    },
    "a module of its own that is called torch": {
        "lib/__init__.py": "",
        "lib/torch.py": "def symeig(x): ...",
        "lib/a.py": "from . import torch\nfrom .torch import symeig\ntorch.symeig(1)\nsymeig(1)",
    },
    "imports in a circle": {
        "a.py": "from b import *\nfrom b import x\nclass A(B): ...\nA(verbose=x)",
        "b.py": "from a import *\nfrom a import x\nclass B(A): ...\nimport torch._six  # lost",
    },
    "annotations that are not evaluated": {
        "main.py": """
            from __future__ import annotations
            import torch
            def f(x: torch._six.string_classes): ...
        """
    },
}


@pytest.mark.parametrize("name", [*SCRIPTS, *PROJECTS])
def test_the_marked_lines_are_reported(tmp_path, name):
    check(tmp_path, (SCRIPTS | PROJECTS)[name])


def test_what_the_first_release_lacks_too_is_left_out(tmp_path):
    code = """
        import torch._six
        torch.symeig(x)
        torch.optim.lr_scheduler.StepLR(optimizer, 1, verbose=True)  # lost
        torch.qr(x)
    """
    check(tmp_path, code, Version("2.5.1"), Version("2.10.0"))


def test_a_loss_names_its_release_and_a_next_step(tmp_path):
    code = """
        from torch._six import inf  # lost
        torch.symeig(x)  # lost
        torch.optim.lr_scheduler.ExponentialLR(  # lost
            optimizer, 0.9, -1, True
        )
    """
    module, function, parameter = check(tmp_path, code, before=None)
    assert (module.name, str(module.release)) == ("torch._six", "2.0.0")
    assert module.message == "`torch._six` was removed in torch 2.0.0."
    assert "`torch.inf`" in module.next_step
    assert "1.13.1" in module.next_step
    assert "torch.linalg.eigh" in function.next_step
    assert parameter.name == "torch.optim.lr_scheduler.ExponentialLR(verbose)"
    assert (str(parameter.release), parameter.last_line - parameter.line) == ("2.7.0", 2)


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("from torch._six import string_classes", "Use `(str, bytes)`"),
        ("from torch.utils.data.dataset import T_co", "`torch.utils.data.dataset._T_co`"),
        ("torch.jit.save(model, file)", "Replace it."),  # torch.save is another thing
    ],
)
def test_only_a_likely_replacement_is_named(tmp_path, line, step):
    [loss] = check(tmp_path, f"{line}  # lost")
    assert step in loss.next_step
