"""Make the edits that code from a report needs before it can show its bug."""

import ast
import builtins
from dataclasses import dataclass
from itertools import dropwhile, pairwise, takewhile

from torch_repro._common.errors import InputError
from torch_repro._intake import names
from torch_repro._intake.interactive import display_values
from torch_repro._intake.text import excerpt
from torch_repro._script.syntax import (
    Definition,
    Editor,
    Import,
    assigned_names,
    called_name,
    dotted_name,
    parse,
    try_parse,
    used_names,
)

_ACTIVE_DECORATORS = ("jit", "script", "library", "custom_op", "register", "impl")
"""A definition under such a decorator may show the bug without being called."""
_TEST_RUNNERS = ("unittest.main(", "pytest.main(", "run_tests(")
_VERSION_PARSERS = {"version", "packaging", "parse", "Version", "LooseVersion", *dir(builtins)}
_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch"}
_OWN_RENDEZVOUS = ("MASTER_ADDR", "init_method", "store=", "world_size=", "://")
_MOST_RANKS = 16
_DEVICE = 'device = torch.device("cuda" if torch.cuda.is_available() else "cpu")'

# torch's own tests compare tensors with assertEqual.
_COMPARE_TENSORS = "case.addTypeEqualityFunc(torch.Tensor, torch.testing.assert_close)"
# Rank 0 is the script's own process, so that its exception and its checks are the run's.
_START_RANKS = """\
import os, subprocess, sys

other_ranks = []
if "RANK" not in os.environ:
    os.environ.update(WORLD_SIZE="{0}", LOCAL_WORLD_SIZE="{0}", OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="localhost", MASTER_PORT=str(20000 + os.getpid() % 10000))
    sys.argv += {1}
    for _rank in reversed(range({0})):
        os.environ.update(RANK=str(_rank), LOCAL_RANK=str(_rank))
        if _rank:
            other_ranks.append(subprocess.Popen([sys.executable, *sys.argv]))"""
_AWAIT_RANKS = """
for other_rank in other_ranks:
    subprocess.CompletedProcess("another rank", other_rank.wait()).check_returncode()
"""


@dataclass
class Copy:
    """A copy holds the code as it has been repaired so far."""

    name: str
    is_script: bool  # it is the user's own, and not a report's
    code: str
    tree: ast.Module
    changes: list[str]

    def edit(self, code: str) -> None:
        if code != self.code:
            self.code = code
            self.tree = parse(code, f"The changed code of {self.name}")

    def put_first(self, added: list[str]) -> None:
        """Add lines at the top, below the header, the docstring and the __future__ imports."""
        lines = self.code.split("\n")
        position = next(number for number, line in enumerate(lines) if not line.startswith("#"))
        for number, statement in enumerate(self.tree.body):
            is_docstring = number == 0 and ast.get_docstring(self.tree)
            is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
            if is_docstring or is_future:
                position = statement.end_lineno or position
        below = lines[position:]
        if added and any(below[:1]) and not below[0].startswith(("import ", "from ")):
            below.insert(0, "")
        self.edit("\n".join([*lines[:position], *added, *below]))


def is_idle(statement: ast.stmt) -> bool:
    """Tell whether a statement only imports, seeds, sets a constant, or prints one or a version."""
    match statement:
        case ast.Expr(ast.Call(ast.Name("print") | ast.Attribute(_, "displayhook"), values)):
            nodes = [node for value in values for node in ast.walk(value)]
            has_version = any(getattr(node, "attr", "") == "__version__" for node in nodes)
            return not any(isinstance(x, ast.Call if has_version else ast.Name) for x in nodes)
        case ast.Expr(ast.Attribute(attr="__version__") | ast.Constant()):
            return True
        case ast.Expr(value):
            return called_name(value) == "manual_seed"
        case ast.Assign([ast.Name()], ast.Constant() | ast.Name()):
            return True
    return isinstance(statement, Import)


def drop_version_checks(copy: Copy) -> None:
    """Drop each assertion or exit that tests only torch's version, and so stops other releases."""
    editor = Editor(copy.code)
    versions = {"__version__"}  # it gains the variables that are made from the version alone

    def is_version(node: ast.expr) -> bool:
        tree = try_parse(f"({editor.text(node)})".replace("torch.__version__", "__version__"))
        used = used_names(tree) - assigned_names(tree) if isinstance(tree, ast.Module) else set()
        return bool(used & versions) and used - _VERSION_PARSERS <= versions

    for node in ast.walk(copy.tree) if "torch.__version__" in copy.code else []:
        match node:
            case ast.Assign([target], value) if is_version(value):
                versions.update(assigned_names(target))
            case (
                ast.Assert(test)
                | ast.If(test, [*_, ast.Raise()], [])
                | ast.If(test, [*_, ast.Expr(ast.Call(ast.Name("exit" | "quit")))], [])
                | ast.If(test, [*_, ast.Expr(ast.Call(ast.Attribute(attr="exit")))], [])
            ) if is_version(test) and not editor.text(node).startswith("elif"):
                editor.replace(node, "pass")
                check = excerpt(editor.text(node))
                copy.changes.append(f"Left out `{check}`, which checks torch's version.")
    copy.edit(editor.result())


def print_values(copy: Copy, text: str) -> None:
    """Print what a prompt would show, and each variable whose value the report gives."""
    lines = copy.code.split("\n")
    editor = Editor(copy.code)
    if any(word in editor.text(copy.tree.body[-1]) for word in ("print", "assert")):
        return
    for statement in copy.tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], end_lineno=int(end)):
                remark = lines[end - 1].partition("#")[2]
                # The text often gives the inputs too, so only the last variable is looked up there.
                is_in_text = statement is copy.tree.body[-1] and f"{name} = tensor(" in text
                if is_in_text or "tensor(" in remark.partition("expect")[0]:
                    editor.replace(statement, f"{editor.text(statement)}; print({name})")
                    copy.changes.append(f"Printed `{name}`, whose value the report gives.")
    copy.edit(editor.result())
    work = {statement.end_lineno for statement in copy.tree.body if not is_idle(statement)}
    copy.edit(display_values(copy.code, copy.tree, work, copy.changes))


def call_uncalled(copy: Copy, helpers_too: bool) -> None:
    """Call the tests that nothing calls, and any function if the code does nothing else."""
    body = copy.tree.body
    used = {name for node in body for name in used_names(node) - {getattr(node, "name", "")}}
    if used & names.DYNAMIC_LOOKUPS or any(runner in copy.code for runner in _TEST_RUNNERS):
        return
    inert = [node for node in body if isinstance(node, Definition) and _is_inert(node)]
    does_work = not all(map(is_idle, set(body).difference(inert)))
    unused = [node for node in inert if node.name not in used]
    wanted = [node for node in unused if _is_entry_point(node) or not does_work]
    calls = list(dict.fromkeys(filter(None, map(_call_of, unused if helpers_too else wanted))))
    for node in reversed(wanted):
        # A bug in code that needs arguments would pass on every release.
        may_hold_bug = not isinstance(node, ast.ClassDef) or _has_method(node, "forward", "test")
        is_missed = not (calls or does_work) or (copy.is_script and _is_entry_point(node))
        if may_hold_bug and is_missed and not _call_of(node):
            raise InputError(
                f"The code in {copy.name} defines {node.name}, but nothing calls it.",
                f"Add the line that shows the bug, with its arguments, or take {node.name} out.",
            )
    copy.changes += [f"Added `{call}`, since nothing ran that code." for call in calls]
    if any(call.endswith("(case)") for call in calls):
        compare = [_COMPARE_TENSORS] if "assertEqual" in copy.code else []
        calls = ["case = unittest.TestCase()", *compare, *calls]
    if calls:
        main = "\n    ".join(['if __name__ == "__main__":', *calls])
        copy.edit(f"{copy.code.rstrip()}\n\n\n{main}\n")


def _is_inert(node: Definition) -> bool:
    decorators = " ".join(ast.unparse(one).partition("(")[0] for one in node.decorator_list)
    return not any(word in decorators for word in _ACTIVE_DECORATORS)


def _is_entry_point(node: Definition) -> bool:
    if isinstance(node, ast.ClassDef):
        return _has_method(node, "test")
    is_test = node.name.startswith("test") and bool(_call_of(node))
    return is_test or node.name.startswith(("test_", "repro")) or node.name == "main"


def _has_method(node: ast.ClassDef, *starts: str) -> bool:
    return any(isinstance(x, Definition) and x.name.startswith(starts) for x in node.body)


def _call_of(node: Definition) -> str:
    """Return the code that runs a definition, or "" if that takes arguments."""
    match node:
        case ast.ClassDef(bases=[base, *_]) if "TestCase" in ast.unparse(base):
            return "unittest.main()"
        case ast.FunctionDef(name, ast.arguments(args=[ast.arg("self")])):
            return f"{name}(case)" if name.startswith("test") else ""
        case ast.FunctionDef(name, args) if None not in args.kw_defaults:
            return f"{name}()" if len(args.posonlyargs + args.args) == len(args.defaults) else ""
    return ""


def define_device(copy: Copy) -> None:
    """Give the usual meaning to a `device` that the code only passes on."""
    calls = (node for node in ast.walk(copy.tree) if isinstance(node, ast.Call))
    is_called = any(dotted_name(call.func) == "device" for call in calls)
    if "device" in names.undefined_names(copy.tree) and not is_called:
        copy.put_first(["import torch", _DEVICE])
        copy.changes.append(f"Added `{_DEVICE}`.")


def use_working_folder(copy: Copy) -> None:
    """Move a file such as /tmp/model.pt into the run's own folder, which is where it may write."""
    editor = Editor(copy.code)
    for node in ast.walk(copy.tree) if "/tmp/" in copy.code else []:
        if isinstance(node, ast.Constant | ast.JoinedStr):
            text = editor.text(node)
            if text.lstrip("fr")[1:6] == "/tmp/" and text.count("/") == 2:
                editor.replace(node, text.replace("/tmp/", "./"))
                copy.changes.append(f"Moved {excerpt(text)} into the working folder.")
    copy.edit(editor.result())


def add_imports(copy: Copy) -> None:
    """Import the missing names that torch or Python has, and refuse code that lacks others."""
    undefined = names.undefined_names(copy.tree)
    imports = names.imports_for(copy.tree, used_names(copy.tree).intersection(undefined))
    shows_values = "sys.displayhook" in copy.code
    # A star import hides every missing name.
    if shows_values and "import *" in copy.code and "import sys" not in copy.code.split("\n"):
        imports["sys"] = "import sys"
    supplied = {*imports, "_"} if shows_values else imports
    unknown = [name for name in undefined if name not in supplied]
    names.refuse_undefined(copy.tree, unknown, copy.name, copy.is_script)
    added = sorted(imports.values(), key=lambda line: (line.startswith("from "), line))
    copy.changes += [f"Added `{line}`." for line in added]
    copy.put_first(added)


def start_ranks(copy: Copy, text: str) -> None:
    """Start the processes that the code's launcher would, or two if the report shows none."""
    launch = next(filter(_LAUNCHERS.intersection, _commands(text)), [])
    joins = "init_process_group" in copy.code or "init_device_mesh" in copy.code
    starts_itself = not launch and any(word in copy.code for word in _OWN_RENDEZVOUS)
    if not joins or starts_itself or "spawn" in copy.code:
        return
    words = " ".join(launch).replace("=", " ").split()
    given = (n for flag, n in pairwise(words) if flag.startswith("--nproc") and n.isdecimal())
    count = min(int(next(given, "2")[:3]), _MOST_RANKS)
    arguments = list(dropwhile(lambda word: not word.endswith(".py"), launch))[1:]
    copy.put_first([_START_RANKS.format(count, arguments)])
    copy.edit(copy.code + _AWAIT_RANKS)
    copy.changes.append(f"Ran the code as {count} processes, as `torchrun` does.")


def set_variables(copy: Copy, text: str) -> None:
    """Set the variables of a command like `TORCH_LOGS=dynamo python bug.py`."""
    variables = {}
    for words in _commands(text):
        for word in takewhile(lambda word: not word.endswith(".py"), words):
            key, _, value = word.partition("=")
            if value and key.isidentifier() and key.isupper() and key != "CUDA_VISIBLE_DEVICES":
                variables[key] = value.strip("\"'")
    if variables:
        copy.put_first(["import os", f"os.environ.update({variables})"])
        copy.changes.append(f"Set {excerpt(', '.join(variables))}, as the report's command does.")


def _commands(text: str) -> list[list[str]]:
    lines = text.replace("\\\n", " ").replace("`", "\n").split("\n")
    return [x.split() for x in lines if ".py" in x and ("torchrun" in x or "python" in x)]
