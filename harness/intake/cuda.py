"""Where a script hard-codes CUDA, and its stand-in for the CPU."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from harness.core.errors import InputError
from harness.intake.syntax import Editor, dotted, parse
from harness.intake.text import clipped

_DEVICE = re.compile(r"cuda(:\d+)?")
_AUTOCAST = re.compile(r"torch\.cuda\.amp\.(autocast_mode\.)?autocast")
_TENSOR_TYPE = re.compile(r"torch\.cuda\.(\w+Tensor)")
_ASKS = re.compile(r"cuda\.(is_available|device_count)|accelerator\.is_available")
_NO_EFFECT = ("torch.cuda.synchronize", "torch.cuda.set_device")
_WORKS_WITHOUT_GPU = re.compile(
    r"torch\.cuda\.(is_\w+|device_count|empty_cache|(manual_)?seed\w*|amp|amp\..*|\w*Error"
    r"|memory_(allocated|reserved)|max_memory_\w+)"
)
_BRANCHES = (ast.If, ast.IfExp, ast.While, ast.BoolOp, ast.Try, ast.Match, ast.Compare)


@dataclass(frozen=True)
class _Place:
    node: ast.AST
    parent: ast.AST
    name: str
    """The node's full dotted name, whatever it was imported as."""
    certain: bool
    """No condition decides whether it runs."""


def needs_cuda(source: str) -> bool:
    """Whether a script uses CUDA without asking first whether there is any."""
    if "cuda" not in source or isinstance(tree := parse(source), SyntaxError):
        return False
    asks = bool(_ASKS.search(source))
    places = list(_places(tree, asks))
    names = [place.node for place in places if isinstance(place.node, ast.Name)]
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    settled = {n.id for n in names if isinstance(n.ctx, ast.Load) and stores[n.id] == 1}
    return any(place.certain and _demands_gpu(place, asks, settled) for place in places)


def has_idle_autocast(source: str) -> bool:
    """Whether it always enters CUDA's autocast, which does nothing to tensors on the CPU."""
    if "autocast" not in source or isinstance(tree := parse(source), SyntaxError):
        return False
    return any(place.certain and _is_cuda_autocast(place.node) for place in _places(tree, False))


def _is_cuda_autocast(node: ast.AST) -> bool:
    pattern = r"[\w.]*(cuda\.amp\.autocast\((?!.*enabled)|autocast\((device_type=)?'cuda')"
    return isinstance(node, ast.Call) and bool(re.match(pattern, ast.unparse(node)))


def _demands_gpu(place: _Place, asks: bool, settled: set[str]) -> bool:
    node, parent = place.node, place.parent
    if _is_move(place) or _calls_gpu(place):
        return True
    if isinstance(node, ast.Assert):
        return dotted(getattr(node.test, "func", node)).endswith("cuda.is_available")
    if _AUTOCAST.fullmatch(place.name):
        return not asks
    match node:
        case ast.Call(ast.Attribute(attr="device"), [named, *_]) | named:
            is_gpu = _names_device(named)
    match parent:
        case ast.Assign([ast.Name(name)]):
            return is_gpu and name in settled and not asks
        case ast.keyword("device" | "map_location") | ast.Call(
            ast.Attribute(attr="to" | "to_empty" | "set_default_device")
        ):
            return is_gpu
        case ast.keyword("device_type") | ast.Call(ast.Attribute(attr="autocast")):
            return is_gpu and not asks
    return False


def on_cpu(source: str, tree: ast.Module, changes: list[str], notes: list[str]) -> str:
    """Apply the mappings. CUDA that has none is an error if it always runs, and else a note."""
    editor, forced = Editor(source), needs_cuda(source)
    places = list(_places(tree, bool(_ASKS.search(source))))
    for place in sorted(places, key=lambda place: getattr(place.node, "lineno", 0)):
        node = place.node
        if not isinstance(node, ast.expr):
            continue
        if _is_move(place) and isinstance(node, ast.Call):
            editor.replace(node, "cpu()", start=editor.span(node.func)[1] - len("cuda"))
            changes.append("Mapped `.cuda()` to `.cpu()`.")
        elif mapping := _mapping(place, editor, forced):
            target, new = mapping
            editor.replace(target, new)
            changes.append(f"Mapped `{clipped(editor.text(target))}` to `{new}`.")
        elif _calls_gpu(place) and place.certain:
            raise InputError(
                f"--cuda-as-cpu has no CPU counterpart for {place.name}.",
                "Take that out of the script, or run it on a GPU without the flag.",
            )
        elif _is_cuda_only(place):
            notes.append(f"`{place.name or '.is_cuda'}` has no CPU counterpart, and stays.")
        if isinstance(node, ast.Call) and dotted(node.func).endswith("autocast"):
            _to_bfloat16(node, editor, changes, notes)
    return editor.result()


def _mapping(place: _Place, editor: Editor, forced: bool) -> tuple[ast.expr, str] | None:
    node, parent = place.node, place.parent
    assert isinstance(node, ast.expr)
    if isinstance(parent, ast.Call) and parent.func is node:
        if place.name in _NO_EFFECT:
            return parent, "None"
        if place.name == "torch.cuda.is_available" and forced:
            return parent, "True"
    if _AUTOCAST.fullmatch(place.name):
        return node, "torch.cpu.amp.autocast"
    if _TENSOR_TYPE.fullmatch(place.name):
        return node, place.name.replace(".cuda", "")
    if isinstance(node, ast.Constant) and _TENSOR_TYPE.fullmatch(str(node.value)):
        return node, editor.text(node).replace(".cuda", "")
    if (_names_device(node) and not _is_mere_word(place)) or _is_gpu_number(place):
        return node, "'cpu'" if editor.text(node).endswith("'") else '"cpu"'
    match node:
        case ast.Call(ast.Attribute(attr="device"), [kind, _]) if _names_device(kind):
            return node, f'{dotted(node.func)}("cpu")'
    return None


def _to_bfloat16(call: ast.Call, editor: Editor, changes: list[str], notes: list[str]) -> None:
    """Most releases turn CPU autocast off, with only a warning, when it is asked for float16."""
    given = [word.value for word in call.keywords if word.arg in ("dtype", "fast_dtype")]
    for value in [*call.args[1:2], *given]:
        name = dotted(value)
        if name.endswith((".float16", ".half")):
            editor.replace(value, name.rpartition(".")[0] + ".bfloat16")
            changes.append(f"Mapped autocast's `{name}` to `torch.bfloat16`.")
        elif not name.endswith(".bfloat16") and not isinstance(value, ast.Constant):
            notes.append(
                f"Autocast's dtype is `{clipped(editor.text(value))}`. Unless that is bfloat16, "
                "older releases turn CPU autocast off."
            )


def _is_move(place: _Place) -> bool:
    match place.node:
        case ast.Call(ast.Attribute(attr="cuda")):
            return True
    return False


def _is_cuda_only(place: _Place) -> bool:
    custom = place.name.startswith("torch.cuda.amp.custom_")
    return custom or _calls_gpu(place) or getattr(place.node, "attr", "") == "is_cuda"


def _calls_gpu(place: _Place) -> bool:
    called = isinstance(place.parent, ast.Call | ast.keyword)
    is_cuda = place.name.startswith("torch.cuda.")
    return called and is_cuda and not _WORKS_WITHOUT_GPU.fullmatch(place.name)


def _names_device(node: ast.AST) -> bool:
    match node:
        case ast.Constant(str(text)):
            return bool(_DEVICE.fullmatch(text))
        case (
            ast.JoinedStr([ast.Constant("cuda:"), ast.FormattedValue()])
            | ast.BinOp(ast.Constant("cuda:" | "cuda:%d" | "cuda:%s"))
            | ast.Call(ast.Attribute(ast.Constant("cuda:{}" | "cuda:{0}"), "format"))
        ):
            return True
    return False


def _is_gpu_number(place: _Place) -> bool:
    match place.parent, place.node:
        case ast.keyword("device") | ast.Call(ast.Attribute(attr="to"), [_]), ast.Constant(number):
            return type(number) is int
    return False


def _is_mere_word(place: _Place) -> bool:
    match place.parent:
        case ast.Call(function):
            return bool(re.search(r"(print|attr|info|debug|write)$", dotted(function)))
        case ast.Dict(keys):
            return place.node in keys
    return isinstance(place.parent, ast.Expr | ast.Subscript | ast.JoinedStr)


def _places(tree: ast.Module, asks: bool) -> Iterator[_Place]:
    """Every node. In a script that asks for a GPU, a function may be called only if it has one."""
    aliases = dict(_aliases(tree))
    pending: list[tuple[ast.AST, ast.AST, bool]] = [(s, tree, True) for s in reversed(tree.body)]
    while pending:
        node, parent, certain = pending.pop()
        first, dot, rest = dotted(node).partition(".")
        is_whole = first and not isinstance(parent, ast.Attribute)
        yield _Place(
            node, parent, aliases.get(first, first) + dot + rest if is_whole else "", certain
        )
        is_main = (
            isinstance(node, ast.If) and dotted(getattr(node.test, "left", node)) == "__name__"
        )
        branches = isinstance(node, _BRANCHES) and not is_main
        certain &= not branches and not (asks and isinstance(node, ast.FunctionDef | ast.Lambda))
        pending += [(child, node, certain) for child in reversed([*ast.iter_child_nodes(node)])]


def _aliases(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.asname, alias.name) for alias in node.names if alias.asname)
        elif isinstance(node, ast.ImportFrom):
            yield from ((a.asname or a.name, f"{node.module}.{a.name}") for a in node.names)
