"""Find the variables and class attributes that some code may have read, and hash their values.

Python does not report the reading of a name. But a function's code lists the names that it
mentions, and these are looked up in its module, in the modules that it names, and in the classes
that the run used.
"""

from __future__ import annotations

import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, Dict, NamedTuple, Tuple

MOST_DEPTH = 4
MOST_ITEMS = 5000
MOST_HOLDERS = 10
BOOKKEEPING = re.compile(
    r"__(version|name|doc|file|path|all|module|qualname|dict|weakref|annotations|firstlineno"
    r"|static_attributes|abstractmethods|orig_bases|parameters|spec|loader|builtins)__$"
)
"""These names are never causes. Another __version__ would only send a script down another path."""
ADDRESS = re.compile(r"0x[0-9a-f]+")
Reader = Tuple[CodeType, Dict[str, Any]]  # a function's code, and its globals


class Read(NamedTuple):
    file: str
    name: str  # such as LIMIT or Linear.bias
    value: str  # a hash
    is_local: bool  # only its own module mentions it


def is_a(value: object, kinds: Any) -> bool:
    """isinstance() would run the code of proxies."""
    return issubclass(type(value), kinds)


def is_code(value: object) -> bool:
    return is_a(value, (FunctionType, type, ModuleType, property, staticmethod, classmethod))


def spelling_of(value: Any, depth: int = 0) -> str:
    """Spell a value in the same way on every release. Code goes by its name."""
    if is_code(value):
        return str(getattr(value, "__name__", type(value).__name__))
    if is_a(value, (dict, list, tuple, set, frozenset)):
        if depth >= MOST_DEPTH or len(value) > MOST_ITEMS:
            return f"{len(value)} items"
        items = list(dict.items(value)) if is_a(value, dict) else list(value)
        parts = [spelling_of(item, depth + 1) for item in items]
        return str(sorted(parts) if is_a(value, (set, frozenset)) else parts)
    with suppress(AttributeError):
        return type(value).__name__ + spelling_of(
            object.__getattribute__(value, "__dict__"), depth + 2
        )
    return ADDRESS.sub("", repr(value))


def hash_of(value: object) -> str:
    """Any object's own methods may raise, and that must not change how the run ends."""
    with suppress(Exception):
        return hashlib.sha1(spelling_of(value).encode(errors="replace")).hexdigest()[:12]
    return ""


def names_in(code: CodeType) -> set[str]:
    """A string counts, since it may go to getattr() or name what is imported."""
    constants = [
        c for value in code.co_consts for c in (value if type(value) is tuple else [value])
    ]
    texts = [*code.co_names, *(text for text in constants if type(text) is str)]
    return {text for text in texts if not BOOKKEEPING.match(text)}


def variables_of(module: ModuleType, names: set[str]) -> Iterator[tuple[str, Any]]:
    """The modules of settings, such as torch._dynamo.config, keep theirs in a table."""
    namespace = vars(module)
    yield from ((name, namespace[name]) for name in names & namespace.keys())
    if type(module) is not ModuleType:
        for name in namespace.get("_config", ()):
            if names.issuperset(name.split(".")):
                with suppress(AttributeError):
                    yield name, getattr(module, name)


class Reads:
    def __init__(self, file_of: Callable[[dict[str, Any]], str | None]) -> None:
        """`file_of` gives the file of a watched module's globals, and None for any other's."""
        self.file_of = file_of
        self.modules = [m for m in list(sys.modules.values()) if self.is_watched(m)]
        self.values: dict[tuple[str, str], Any] = {}
        self.from_outside: set[tuple[str, str]] = set()
        self.classes: dict[int, type] = {}

    def is_watched(self, module: object) -> bool:
        return is_a(module, ModuleType) and bool(self.file_of(vars(module)))

    def add_reader(self, code: CodeType, namespace: dict[str, Any]) -> None:
        names, own_file = names_in(code), self.file_of(namespace)
        modules = [sys.modules.get(name) for name in (namespace.get("__name__", ""), *names)]
        for name in names & namespace.keys():
            modules.append(namespace[name])
            self.add_class_of(namespace[name])
        modules = list({id(m): m for m in modules if self.is_watched(m)}.values())
        for module in modules:  # the loop appends to this list
            file = self.file_of(vars(module)) or ""
            for name, value in variables_of(module, names):  # type: ignore[arg-type]
                if self.is_watched(value) and all(value is not other for other in modules):
                    modules.append(value)
                self.add_class_of(value)
                # What the package itself calls is seen when it runs.
                if not (is_code(value) if own_file else is_a(value, ModuleType)):
                    self.values[file, name] = value
                    self.from_outside |= {(file, name)} if file != own_file else set()

    def add_class_of(self, value: Any) -> None:
        for kind in (value if is_a(value, type) else type(value)).__mro__:
            self.classes[id(kind)] = kind

    def add_origins(self) -> None:
        """A variable that was imported is defined in another module that holds the same object.

        What many modules hold, such as typing.Any, comes from elsewhere.
        """
        values = {name: v for (_, name), v in self.values.items() if not is_code(v)}
        names, holders = set(values), defaultdict(list)
        for module in self.modules:
            for name, value in variables_of(module, names):
                if name in names and value is values[name]:
                    holders[name].append(self.file_of(vars(module)) or "")
        for name, files in holders.items():
            for file in files if len(files) <= MOST_HOLDERS else ():
                self.values.setdefault((file, name), values[name])

    def add_attributes(self, names: set[str], users_names: set[str]) -> None:
        for kind in self.classes.values():
            module = sys.modules.get(str(vars(kind).get("__module__")))
            file = self.is_watched(module) and self.file_of(vars(module))
            if not file:
                continue
            special = {
                n for n in map(str, vars(kind)) if n[:2] == "__" and not BOOKKEEPING.match(n)
            }
            self.values[file, kind.__qualname__] = [kind.__bases__, type(kind), sorted(special)]
            for name, value in list(vars(kind).items()):
                if name in users_names or (
                    not is_code(value) and (name in names or name in special)
                ):
                    self.values[file, f"{kind.__qualname__}.{name}"] = value
                    self.from_outside.add((file, f"{kind.__qualname__}.{name}"))


def reads_of(
    readers: Iterable[Reader],
    classes: Iterable[type],
    file_of: Callable[[dict[str, Any]], str | None],
) -> list[Read]:
    """`classes` are those whose methods ran."""
    reads, names, users_names = Reads(file_of), set(), set()
    for code, namespace in readers:
        reads.add_reader(code, namespace)
        names |= names_in(code)
        users_names |= set() if file_of(namespace) else names_in(code)
    for kind in classes:
        reads.add_class_of(kind)
    reads.add_origins()
    reads.add_attributes(names, users_names)
    return [
        Read(*key, hash_of(value), key not in reads.from_outside)
        for key, value in reads.values.items()
    ]
