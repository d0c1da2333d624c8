"""Where a script hard-codes CUDA, and its stand-in for the CPU."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from harness.core.errors import InputError
from harness.intake.syntax import Definition, Editor, dotted
from harness.intake.text import clipped

_DEVICE = re.compile(r"""'cuda(:\d+)?'|f['"]cuda:\{.*\}['"]|'cuda:\S*' [%+] .*""")
_AUTOCAST = re.compile(r"torch\.cuda\.amp\.(autocast_mode\.)?autocast")
_TENSOR_TYPE = re.compile(r"torch\.cuda\.(\w+Tensor)")
_NO_EFFECT = re.compile(r"torch\.cuda\.(synchronize|set_device)")
_NEEDS_GPU = re.compile(
    r"torch\.cuda\.(?!is_|device_count|empty_cache|(manual_)?seed|amp|\w*Error|(max_)?memory_[ar])"
)
_BRANCHES = ast.If | ast.IfExp | ast.While | ast.BoolOp | ast.Try | ast.Match | ast.Lambda
_SHIELDS = re.compile(r"(?i)fake|raises|suppress")


class _Place(NamedTuple):
    node: ast.AST
    parent: ast.AST
    name: str
    """The node's full dotted name, whatever it was imported as."""
    certain: bool
    """It always runs, and a missing GPU would stop the script there."""

    def calls_gpu(self) -> bool:
        return isinstance(self.parent, ast.Call | ast.keyword) and bool(_NEEDS_GPU.match(self.name))


def hard_codes_cuda(tree: ast.Module, autocast_counts: bool = True) -> bool:
    """Whether a script is sure to use CUDA. What this misses fails when it runs."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    variables, devices = set(), []
    for place in (place for place in _places(tree) if place.certain):
        match place.node:
            case ast.Assign([ast.Name(name)], value) if stores[name] == 1 and _is_gpu(value):
                variables.add(name)
            case ast.keyword("device" | "map_location", device) | ast.Call(
                ast.Attribute(attr="to" | "to_empty" | "set_default_device"), [device, *_]
            ):
                devices.append(device)
            case ast.Assert(ast.Call(asked)) if dotted(asked).endswith("cuda.is_available"):
                return True
            case ast.Call(ast.Attribute(attr="cuda")):
                return True
        casts = (
            autocast_counts
            and place.name.endswith("autocast")
            and isinstance(place.parent, ast.Call)
        )
        cast = place.name + ast.unparse(place.parent) if casts else ""
        if place.calls_gpu() or ("cuda" in cast and not re.search("enabled=(?!True)|False", cast)):
            return True
    return any(_is_gpu(device) or dotted(device) in variables for device in devices)


def on_cpu(source: str, tree: ast.Module, changes: list[str], notes: list[str]) -> str:
    """Apply the mappings. CUDA that has none is an error if it always runs, and else a note."""
    editor, forced = Editor(source), hard_codes_cuda(tree)
    for place in _places(tree):
        node, word = place.node, getattr(place.node, "attr", "")
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "cuda":
            editor.replace(node, "cpu()", start=editor.span(node.func)[1] - len("cuda"))
            changes.append("Mapped `.cuda()` to `.cpu()`.")
        elif isinstance(node, ast.expr) and (mapping := _mapping(node, place, editor, forced)):
            editor.replace(*mapping)
            changes.append(f"Mapped `{clipped(editor.text(mapping[0]))}` to `{mapping[1]}`.")
        elif place.calls_gpu() and place.certain:
            raise InputError(
                f"--cuda-as-cpu has no CPU counterpart for {place.name}.",
                "Take that out of the script, or run it on a GPU without the flag.",
            )
        elif place.calls_gpu() or word == "is_cuda" or "cuda.amp.custom_" in place.name:
            notes.append(f"`{place.name or '.is_cuda'}` has no CPU counterpart, and stays.")
        if isinstance(node, ast.Call) and dotted(node.func).endswith("autocast"):
            _to_bfloat16(node, editor, changes, notes)
    return editor.result()


def _mapping(
    node: ast.expr, place: _Place, editor: Editor, forced: bool
) -> tuple[ast.expr, str] | None:
    match place.parent, node:
        case ast.Call(called) as call, _ if called is node and _NO_EFFECT.fullmatch(place.name):
            return call, "None"
        case ast.Call() as call, _ if forced and place.name == "torch.cuda.is_available":
            return call, "True"
        case ast.keyword("device") | ast.Call(ast.Attribute(attr="to"), [_]), ast.Constant(int(n)):
            return None if isinstance(n, bool) else (node, '"cpu"')
        case _, ast.Constant(str(text)) if _TENSOR_TYPE.fullmatch(text):
            return node, editor.text(node).replace(".cuda", "")
        case _, ast.Call(ast.Attribute(attr="device") as function, arguments):
            return (node, f'{dotted(function)}("cpu")') if arguments[1:] and _is_gpu(node) else None
    if _AUTOCAST.fullmatch(place.name):
        return node, "torch.cpu.amp.autocast"
    if _TENSOR_TYPE.fullmatch(place.name):
        return node, place.name.replace(".cuda", "")
    if _is_gpu(node) and not _is_mere_word(place):
        return node, "'cpu'" if editor.text(node).endswith("'") else '"cpu"'
    return None


def _to_bfloat16(call: ast.Call, editor: Editor, changes: list[str], notes: list[str]) -> None:
    """Most releases turn CPU autocast off, with only a warning, when it is asked for float16."""
    given = [word.value for word in call.keywords if word.arg in ("dtype", "fast_dtype")]
    for value in [*call.args[1:2], *given]:
        if (name := dotted(value)).endswith((".float16", ".half")):
            editor.replace(value, name.rpartition(".")[0] + ".bfloat16")
            changes.append(f"Mapped autocast's `{name}` to `torch.bfloat16`.")
        elif not name.endswith(".bfloat16") and not isinstance(value, ast.Constant):
            notes.append(
                f"Autocast's dtype is `{clipped(editor.text(value))}`. Unless that is bfloat16, "
                "older releases turn CPU autocast off."
            )


def _is_gpu(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(attr="device"), [named, *_]):
            return _is_gpu(named)
        case ast.Constant() | ast.JoinedStr() | ast.BinOp(ast.Constant()):
            return bool(_DEVICE.fullmatch(ast.unparse(node)))
        case ast.Call(ast.Attribute(ast.Constant("cuda:{}" | "cuda:{0}"), "format")):
            return True
    return False


def _is_mere_word(place: _Place) -> bool:
    match place.parent:
        case ast.Call(function):
            return bool(re.search(r"(print|attr|info|debug|write)$", dotted(function)))
        case ast.Dict(keys):
            return place.node in keys
    return isinstance(place.parent, ast.Expr | ast.Subscript | ast.JoinedStr)


def _places(tree: ast.Module) -> Iterator[_Place]:
    """Every node. A definition waits until something that always runs has named it."""
    aliases, named = dict[str, str](), {"__init__", "forward"}
    pending: list[tuple[ast.AST, ast.AST, bool]] = [(tree, tree, True)]
    waiting: dict[str, list[ast.AST]] = {}
    while pending or waiting:
        pending = pending or [(node, tree, False) for node in waiting.popitem()[1]]
        node, parent, certain = pending.pop()
        if certain and isinstance(node, Definition) and node.name not in named:
            waiting.setdefault(node.name, []).append(node)
            continue
        if certain:
            named.add(word := getattr(node, "id", getattr(node, "attr", "")))
            pending += [(definition, tree, True) for definition in waiting.pop(word, [])]
        match node:
            case ast.alias(name, alias):
                module = f"{parent.module}." if isinstance(parent, ast.ImportFrom) else ""
                aliases[alias or name] = module + name
            case ast.With(items):
                certain &= not any(_SHIELDS.search(ast.unparse(item)) for item in items)
        first, dot, rest = ("" if isinstance(parent, ast.Attribute) else dotted(node)).partition(
            "."
        )
        yield _Place(node, parent, aliases.get(first, first) + dot + rest, certain)
        is_main = dotted(getattr(getattr(node, "test", node), "left", node)) == "__name__"
        certain &= is_main or not isinstance(node, _BRANCHES)
        pending += [(child, node, certain) for child in reversed([*ast.iter_child_nodes(node)])]
