"""Detect that a script hard-codes CUDA, and rewrite it for the CPU."""

import ast
import re

from torch_repro._common.errors import InputError
from torch_repro._intake.repairs import is_idle
from torch_repro._intake.text import excerpt
from torch_repro._script.flow import Visit, given_devices, is_main_guard, walk
from torch_repro._script.syntax import Definition, Editor, dotted_name

# This matches 'cuda:0', f'cuda:{n}' or 'cuda:%d' % n, as ast.unparse writes them.
_DEVICE_STRING = re.compile(r"""'cuda(:\d+)?'|f['"]cuda:\{.*\}['"]|'cuda:\S*' [%+] .*""")
_AUTOCASTS = ("torch.cuda.amp.autocast", "torch.cuda.amp.autocast_mode.autocast")
_NO_EFFECT_ON_CPU = ("torch.cuda.synchronize", "torch.cuda.set_device")
# This matches everything in torch.cuda, except what is known to work without a GPU.
_NEEDS_GPU = re.compile(
    r"torch\.cuda\.(?!is_|device_count|empty_cache|(manual_)?seed|amp|\w*Error|(max_)?memory_[ar])"
)


def hard_codes_cuda(tree: ast.Module, count_autocast: bool = True) -> bool:
    """Tell whether a script is sure to use CUDA. Any use that this misses fails at run time."""

    def uses_gpu(visit: Visit) -> bool:
        match visit.node:
            case ast.Assert(ast.Call(func)) if dotted_name(func).endswith("cuda.is_available"):
                return True
            case ast.Call(ast.Attribute(attr="cuda")):
                return True
        return _calls_gpu(visit) or (count_autocast and _enables_cuda_autocast(visit))

    return (
        _idles_without_gpu(tree.body, tree)
        or any(uses_gpu(visit) for visit in walk(tree) if visit.always_runs)
        or any(_is_gpu(device) for _, device in given_devices(tree))
    )


def _calls_gpu(visit: Visit) -> bool:
    return isinstance(visit.parent, ast.Call | ast.keyword) and bool(_NEEDS_GPU.match(visit.name))


def _enables_cuda_autocast(visit: Visit) -> bool:
    if not visit.name.endswith("autocast") or not isinstance(visit.parent, ast.Call):
        return False
    call = visit.name + ast.unparse(visit.parent)
    may_be_off = "False" in call or "enabled=" in call.replace("enabled=True", "")
    return "cuda" in call and not may_be_off


def _idles_without_gpu(body: list[ast.stmt], tree: ast.Module) -> bool:
    """Tell whether all the work lies behind a test for a GPU, so that a CPU run checks nothing."""
    match _work(body):
        case [ast.If(test, _, orelse)] if ast.unparse(test).endswith("cuda.is_available()"):
            return not _work(orelse)
        case [ast.If(test, [*before, ast.Return(None)]), *_] if not _work(before):
            return ast.unparse(test) == "not torch.cuda.is_available()"
        case [ast.If(_, block, []) as branch] if is_main_guard(branch):
            return _idles_without_gpu(block, tree)
        case [ast.Expr(ast.Call(ast.Name(name)))]:
            called = [f for f in tree.body if isinstance(f, ast.FunctionDef) and f.name == name]
            rest = ast.Module([node for node in tree.body if node not in called], [])
            return any(_idles_without_gpu(function.body, rest) for function in called)
    return False


def _work(body: list[ast.stmt]) -> list[ast.stmt]:
    return [node for node in body if not is_idle(node) and not isinstance(node, Definition)]


def map_to_cpu(code: str, tree: ast.Module, changes: list[str], notes: list[str]) -> str:
    """Rewrite the code for the CPU.

    A CUDA call with no CPU counterpart is an error if it always runs, and otherwise gets a note.
    """
    editor = Editor(code)
    is_hard_coded = hard_codes_cuda(tree)
    for visit in walk(tree):
        node = visit.node
        replacement = _cpu_replacement(visit, editor, is_hard_coded)
        reads_is_cuda = isinstance(node, ast.Attribute) and node.attr == "is_cuda"
        match node:
            case ast.Call(ast.Attribute(attr="cuda") as method):
                _, method_end = editor.span(method)
                _, call_end = editor.span(node)
                editor.replace_span(method_end - len("cuda"), call_end, "cpu()")
                changes.append("Mapped `.cuda()` to `.cpu()`.")
            case ast.Call(function) if dotted_name(function).endswith("autocast"):
                _map_autocast_dtype(node, editor, changes)
        if replacement:
            target, text = replacement
            editor.replace(target, text)
            changes.append(f"Mapped `{excerpt(editor.text(target))}` to `{text}`.")
        elif _calls_gpu(visit) and visit.always_runs:
            raise InputError(
                f"--cuda-as-cpu has no CPU counterpart for {visit.name}.",
                "Take that out of the script, or run it on a GPU without the flag.",
            )
        elif _calls_gpu(visit) or reads_is_cuda or "cuda.amp.custom_" in visit.name:
            notes.append(f"`{visit.name or '.is_cuda'}` has no CPU counterpart, and stays.")
    return editor.result()


def _cpu_replacement(
    visit: Visit, editor: Editor, is_hard_coded: bool
) -> tuple[ast.expr, str] | None:
    """Return the node to replace, which may be the call around the visited one, and its text."""
    node, parent, name, _ = visit
    if not isinstance(node, ast.expr):
        return None
    if isinstance(parent, ast.Call):
        if parent.func is node and name in _NO_EFFECT_ON_CPU:
            return parent, "None"
        if is_hard_coded and name == "torch.cuda.is_available":
            return parent, "True"
    match node:
        case ast.Constant(value) if type(value) is int and _takes_device(parent):
            return node, '"cpu"'
        case ast.Constant("nccl"):
            return node, '"gloo"'
        case ast.Constant(str(value)) if _is_tensor_type(value):
            return node, editor.text(node).replace(".cuda", "")
        case ast.Call(ast.Attribute(attr="device") as function, [_, _]) if _is_gpu(node):
            return node, f'{dotted_name(function)}("cpu")'
        case ast.Call(ast.Attribute(attr="device")):
            return None  # its one argument is replaced when that is visited
    if name in _AUTOCASTS:
        return node, "torch.cpu.amp.autocast"
    if _is_tensor_type(name):
        return node, name.replace(".cuda", "")
    if _is_gpu(node) and not _is_only_text(node, parent):
        return node, "'cpu'" if editor.text(node).endswith("'") else '"cpu"'
    return None


def _map_autocast_dtype(call: ast.Call, editor: Editor, changes: list[str]) -> None:
    """Change float16 to bfloat16, since most releases turn CPU autocast off for float16."""
    dtypes = call.args[1:2]
    dtypes += [keyword.value for keyword in call.keywords if keyword.arg in ("dtype", "fast_dtype")]
    for dtype in dtypes:
        name = dotted_name(dtype)
        if name.endswith((".float16", ".half")):
            editor.replace(dtype, name.rpartition(".")[0] + ".bfloat16")
            changes.append(f"Mapped autocast's `{name}` to `torch.bfloat16`.")


def _is_gpu(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(attr="device"), [first, *_]):
            return _is_gpu(first)
        case ast.Constant() | ast.JoinedStr() | ast.BinOp(ast.Constant()):
            return bool(_DEVICE_STRING.fullmatch(ast.unparse(node)))
        case ast.Call(ast.Attribute(ast.Constant("cuda:{}" | "cuda:{0}"), "format")):
            return True
    return False


def _is_tensor_type(name: str) -> bool:
    return name.startswith("torch.cuda.") and name.endswith("Tensor")


def _takes_device(node: ast.AST) -> bool:
    match node:
        case ast.keyword("device") | ast.Call(ast.Attribute(attr="to"), [_]):
            return True
    return False


def _is_only_text(node: ast.AST, parent: ast.AST) -> bool:
    """Tell whether a string like "cuda" is printed or used as a key, and is not a device."""
    match parent:
        case ast.Call(function):
            return dotted_name(function).endswith(("print", "attr", "info", "debug", "write"))
        case ast.Dict(keys):
            return node in keys
    return isinstance(parent, ast.Expr | ast.Subscript | ast.JoinedStr)
