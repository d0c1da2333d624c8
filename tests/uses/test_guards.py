"""Code that guards itself is left alone, unless the guard surely takes the broken branch."""

import pytest
from marked import check

from torch_repro._uses.uses import uses_of

PRELUDE = """
import importlib.metadata, inspect, operator, sys, torchvision
from distutils.version import LooseVersion
from packaging import version
from packaging.version import Version
"""
# Each of these is false on the target.
OLD_ONLY = [
    'torch.__version__ < "2.0"',
    "torch.__version__ < (2, 2)",
    'torch.__version__.startswith("1.")',
    '"1.12" in torch.__version__',
    'int(torch.__version__.split(".")[0]) == 1',
    "float(torch.__version__[:3]) < 2",
    'tuple(int(x) for x in torch.__version__.split(".")[:2]) < (2, 3)',
    'list(map(int, torch.__version__.split("+")[0].split("."))) <= [1, 13]',
    'version.parse(torch.__version__) < version.parse("2.3")',
    'Version(Version(torch.__version__).base_version) < Version("2.0.0")',
    "Version(torch.__version__).major < 2",
    'LooseVersion(torch.__version__) < "1.13"',
    'Version(importlib.metadata.version("torch")) < Version("2")',
    'Version(torchvision.__version__) < Version("0.15")',
    'compare_version("torch", operator.lt, "2.0")',
    'is_torch_version("<", "2.0")',
    'RequirementCache("torch<2")',
    'hasattr(torch, "_six")',
    'not hasattr(torch, "compile")',
    'getattr(torch, "_six", None) is not None',
    'importlib.util.find_spec("torch._six")',
    "sys.version_info < (3,)",
    "sys.version_info.major == 2",
]
# These depend on the release, in ways that are not worked out.
UNCLEAR = [
    "TORCH_VERSION < (2, 0)",
    "other.is_torch_greater_or_equal_than_2_0",
    "mystery(torch.__version__)",
    "False and mystery(torch.__version__)",
    "version_number(torch.__version__) < 11300",
    '"_six" in dir(torch)',
    '"_six" in torch.__dict__',
    '"verbose" in inspect.signature(torch.optim.lr_scheduler.StepLR).parameters',
    'hasattr(x, "refine_names")',
]
UNRELATED = [
    'torch.eye(2).__class__.__name__ == "a"',
    "x.dim() == 2",
    '"a" in str(torch.Tensor)',
    "torch.cuda.is_available()",
    'importlib.util.find_spec("torch")',
]


def branches(test, first, second):
    code = f"if {test}:\n    torch._six.inf{first}\nelse:\n    torch._six.inf{second}\n"
    return PRELUDE + code


@pytest.mark.parametrize("test", OLD_ONLY)
def test_only_the_branch_that_the_target_takes_is_reported(tmp_path, test):
    check(tmp_path, branches(test, "", "  # lost"))


@pytest.mark.parametrize("test", UNCLEAR)
def test_a_check_that_is_not_understood_protects_both_branches(tmp_path, test):
    check(tmp_path, branches(test, "", ""))


@pytest.mark.parametrize("test", UNRELATED)
def test_other_tests_protect_nothing(tmp_path, test):
    check(tmp_path, branches(test, "  # lost", "  # lost"))


SCRIPTS = {
    "checks that are handed over": """
        OLD = torch.__version__ < "2"
        def by_position(x, old, quick):
            if old:
                torch.symeig(x)
            if quick:
                torch.symeig(x)  # lost
        def by_default(x, old=OLD, *, quick=False):
            if old:
                torch.symeig(x)
            if quick:
                torch.symeig(x)  # lost
        class Solver:
            def __init__(self, old):
                self.old = old
            def solve(self, x):
                if self.old:
                    torch.symeig(x)
        by_position(x, OLD, True)
        Solver(old=OLD)
    """,
    "checks that are stored": """
        flags = {}
        flags["old"] = options.legacy = torch.__version__ < "2"
        flags["quick"] = True
        if not hasattr(torch, "compile"):
            flags["early"] = True
        if flags["old"]:
            torch.symeig(x)
        if flags.get("early"):
            torch.symeig(x)
        if options.legacy:
            torch.symeig(x)
        if flags["quick"]:
            torch.symeig(x)  # lost
    """,
    "handlers that fit": """
        from contextlib import suppress
        try:
            from torch._six import inf
        except ImportError:
            from torch import inf
        try:
            torch._six.inf
            def later():
                torch._six.inf
        except (KeyError, AttributeError):
            pass
        with suppress(RuntimeError):
            torch.symeig(x)
        try:
            torch.optim.lr_scheduler.StepLR(optimizer, 1, verbose=True)
        except Exception:
            pass
    """,
    "handlers that do not fit": """
        try:
            torch._six.inf  # lost
        except ImportError:
            pass
        try:
            from torch.utils.data.dataset import T_co  # lost
        except ModuleNotFoundError:
            pass
        try:
            import torch._six  # lost
        except ImportError as error:
            raise SystemExit("Install torch.") from error
        try:
            def later():
                torch._six.inf  # lost
        except AttributeError:
            pass
    """,
    "fallbacks": """
        try:
            from torch import inf
        except ImportError:
            from torch._six import inf
        try:
            from collections.abc import Mapping
        except ImportError:
            from torch._six import container_abcs
        try:
            from torch.utils.data.dataset import T_co
        except ImportError:
            from torch._six import inf  # lost
        else:
            torch.symeig(x)
        try:
            import apex
        except ImportError:
            from torch._six import inf  # lost
        def f(x):
            try:
                return x.newer()
            except AttributeError:
                pass
            return torch.symeig(x)
    """,
    "flags": """
        MAJOR, MINOR = map(int, torch.__version__.split(".")[:2])
        IS_OLD = MAJOR == 1 and MINOR < 13
        HAS_NEW = False
        try:
            from torch.linalg import eigh
            HAS_NEW = True
        except ImportError:
            eigh = None
        if hasattr(torch, "compile"):
            MODE = "new"
        else:
            MODE = "old"
        def f(x):
            IS_OLD and torch.symeig(x)
            eigh(x) if HAS_NEW else torch.symeig(x)
            if eigh is None or MODE == "old":
                torch.symeig(x)
            if HAS_NEW and x.is_cuda:
                torch.symeig(x)  # lost
        class Model:
            def __init__(self):
                self.legacy = MAJOR < 2
            def forward(self, x):
                if self.legacy:
                    torch.symeig(x)
    """,
    "early exits": """
        NEW = torch.__version__ >= "2"
        def returns(x):
            if NEW:
                if x.is_cuda:
                    return 1
                else:
                    return 2
            torch.symeig(x)
        def sometimes(x):
            if NEW and x.is_cuda:
                return
            torch.symeig(x)  # lost
        def asserts(x):
            assert not NEW
            torch.symeig(x)
        def needs_a_recent_one(x):
            if torch.__version__ < "1.8":
                raise RuntimeError
            torch.symeig(x)  # lost
        def needs_some_release(x):
            assert mystery(torch.__version__)
            torch.symeig(x)  # lost
        def loops(xs):
            for x in xs:
                if NEW:
                    continue
                torch.symeig(x)
            torch.symeig(x)  # lost
    """,
    "skipped tests": """
        import pytest, unittest
        NEW = torch.__version__ >= "2"
        old_only = pytest.mark.skipif(NEW, reason="gone")
        @old_only
        def test_a():
            torch.symeig(x)
        @unittest.skipUnless(not NEW, "gone")
        class TestB:
            def test_b(self):
                torch.symeig(x)
        @RunIf(max_torch="1.13")
        def test_c():
            torch.symeig(x)
        @choose_inference_mode(torch.__version__)
        def predict():
            torch.symeig(x)  # lost
        def test_d():
            if NEW:
                pytest.skip()
            torch.symeig(x)
        def test_e():
            with pytest.raises(RuntimeError):
                torch.symeig(x)
        @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        @torch.no_grad()
        def test_f():
            torch.symeig(x)  # lost
    """,
    "guarded callers": """
        def _inner(x):
            return torch.symeig(x)
        def _legacy(x):
            return _inner(x)
        def _shared(x):
            return torch.symeig(x)  # lost
        class Legacy:
            made = torch.symeig(x)  # lost
            def forward(self, x):
                torch.symeig(x)
        def main():
            torch.symeig(x)  # lost
        eigh = torch.linalg.eigh if hasattr(torch, "linalg") else _legacy
        if not hasattr(torch, "linalg"):
            Legacy(_shared(x))
        _shared(x)
        try:
            main()
        except Exception as error:
            print(error)
    """,
    "checks that loop, and a default that is replaced": """
        def is_old():
            parts = []
            for part in torch.__version__.split("."):
                parts.append(int(part))
            return parts < [2]
        if is_old():
            torch.symeig(x)
        def eigh(x):
            return torch.symeig(x)
        if hasattr(torch, "linalg"):
            eigh = torch.linalg.eigh
        eigh(x)
        class Model:
            LEGACY = torch.__version__ < "2"
            @classmethod
            def make(cls):
                try:
                    torch._six.inf
                except EXPECTED:
                    pass
                return cls.LEGACY and torch.symeig(x)
    """,
    "a retry after a numerical error": """
        try:
            torch.symeig(a)
        except RuntimeError:
            torch.symeig(a + 1)  # lost
    """,
    "type checking": """
        import typing
        if typing.TYPE_CHECKING:
            from torch._six import inf
        else:
            from torch._six import inf  # lost
    """,
}

PROJECTS = {
    "a helper in another module": {
        "lib/__init__.py": "",
        "lib/compat.py": """
            import torch
            def at_least(major, minor=0):
                own = tuple(int(part) for part in torch.__version__.split(".")[:2])
                return own >= (major, minor)
            def has_gpu():
                return torch.cuda.is_available()
            NEW = at_least(2, 1)
        """,
        "lib/model.py": """
            import torch
            from . import compat
            from .compat import NEW as recent, at_least
            if not recent or not compat.NEW or not at_least(1, 13):
                torch.symeig(x)
            if at_least(1, 8) and compat.has_gpu():
                torch.symeig(x)  # lost
        """,
    },
    "modules that are imported under a guard": {
        "lib/__init__.py": """
            import torch
            if torch.__version__ < "2":
                from . import old, shared
            try:
                from .optional import inf
            except ImportError:
                pass
            from . import shared
        """,
        "lib/old/__init__.py": "from . import deeper",
        "lib/old/deeper.py": "import torch._six",
        "lib/optional.py": "import torch\nfrom torch._six import inf",
        "lib/shared.py": "import torch._six  # lost",
        "setup.py": "try:\n    import lib\nexcept ImportError:\n    pass",
    },
    "patches": {
        "shim.py": """
            import sys, torch
            from torchvision.transforms import functional
            name = "torchvision.transforms.functional_tensor"
            sys.modules[name] = functional
            torch.symeig = lambda x: torch.linalg.eigh(x)
            setattr(torch.Tensor, "eig", torch.linalg.eig)
            original = torch._six  # lost
            torch._six = wrap(original)
        """,
        "main.py": """
            import shim, torch
            from torchvision.transforms.functional_tensor import rgb_to_grayscale
            torch.symeig(torch.eye(2).eig())
            torch.lstsq(a, b)  # lost
        """,
    },
    "computed patches": {
        "shim.py": """
            import sys, torch, types
            from torch.optim import lr_scheduler
            for name in ("symeig", "eig"):
                setattr(torch, name, getattr(torch.linalg, "eig"))
            sys.modules.update({"torch._six": types.ModuleType("six")})
            torch.__dict__["solve"] = solve
            lr_scheduler.StepLR.__init__ = without_verbose(lr_scheduler.StepLR.__init__)
            lr_scheduler._LRScheduler.print_lr = print
        """,
        "main.py": """
            import shim, torch
            from torch._six import inf
            torch.symeig(torch.solve(a, b))
            torch.optim.lr_scheduler.StepLR(optimizer, 1, verbose=True).print_lr()
            torch.optim.lr_scheduler.LinearLR(optimizer, verbose=True)  # lost
            torch.lstsq(a, b)  # lost
            for name in ["matrix_rank"]:
                setattr(unknown, name, 1)
            torch.matrix_rank(a)  # lost
        """,
    },
    "mocks": {
        "test_lib.py": """
            import torch
            from unittest import mock
            def test_a(monkeypatch):
                monkeypatch.setattr(torch, "symeig", abs)
                with mock.patch("torch.eig"), mock.patch.object(torch, "solve"):
                    torch.symeig(torch.eig(torch.solve(a, b)))
        """,
        "lib.py": "import torch\ntorch.symeig(a)  # lost",
    },
    "methods that a newer release replaces": """
        class Backend:
            def eigh(x): return torch.symeig(x)
            def solve(a, b): return torch.solve(a, b)
            def eig(x): return torch.eig(x)  # lost
            def lstsq(a, b): return torch.lstsq(a, b)  # lost
        if torch.__version__ >= "1.8":
            for name in ["eigh"]:
                Backend.register(name, getattr(torch.linalg, name))
            Backend.solve = torch.linalg.solve
        else:
            Backend.register("eig", old)
        Backend.trace("lstsq")
    """,
    "tests that skip themselves": """
        import pytest, unittest
        class Old(unittest.TestCase):
            def setUp(self):
                if not hasattr(torch, "_six"):
                    self.skipTest("too new")
            def test_a(self): torch.symeig(x)
        class Any(unittest.TestCase):
            def setUp(self):
                pytest.importorskip("torch.linalg")
                pytest.importorskip("scipy")
            def test_b(self): torch.symeig(x)  # lost
            @unittest.expectedFailure
            def test_c(self): torch.symeig(x)
        six = pytest.importorskip("torch._six")
        from torch._six import inf
    """,
}


@pytest.mark.parametrize("name", [*SCRIPTS, *PROJECTS])
def test_the_marked_lines_are_reported(tmp_path, name):
    check(tmp_path, (SCRIPTS | PROJECTS)[name])


def test_without_a_release_every_check_protects():
    code = """
import torch
from torch import nn
nn.Linear(1, 2, bias=False)
if torch.__version__ >= "2":
    torch.compile(g)
try:
    from torch.func import vmap
except ImportError:
    from functorch import vmap
def f(x):
    if x:
        return torch.misspelt
"""
    uses = [(u.name, u.line, u.keywords, u.positionals) for u in uses_of(code)]
    assert uses == [
        ("torch", 2, (), 0),
        ("torch.nn", 3, (), 0),
        ("torch.nn.Linear", 4, ("bias",), 2),
        ("torch.__version__", 5, (), 0),
        ("torch.misspelt", 13, (), 0),
    ]
    assert uses_of("def (") == []
