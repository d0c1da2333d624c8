"""The ways in which code asks a release for its version, or whether it has a name."""

import re
from collections.abc import Sequence
from functools import partial

from packaging.version import Version

from torch_repro._api.lifetime import Status
from torch_repro._api.record import PACKAGES
from torch_repro._uses import values
from torch_repro._uses.names import Foreign, Instance, Names, Torch
from torch_repro._uses.values import FREE, HIDDEN, UNKNOWN, ReleaseString, Value

SPEAKS_OF_A_RELEASE = re.compile(
    r"(torch|^_*pt_|^_*tv_).*(ver|major|minor|greater|less|least|newer|older|(?<![a-z])v?\d)"
    r"|(torch|pt)\d|(version|min|max|new|old|legacy)_?(py)?torch|^__version__$",
    re.IGNORECASE,
)
"""A name such as TORCH_VERSION or is_torch_2_1 is a check even where its code cannot be seen."""
ASKS_FOR_ANY_RELEASE = re.compile(
    r"_*(has_torch(vision)?|(is_)?torch(vision)?_(is_)?(available|installed))", re.IGNORECASE
)

_VERSION = re.compile(r"(torch|torchvision)(\.version|\.torch_version)?\.__version__")
_REQUIREMENT = re.compile(r"(torch|torchvision) *[<>=!~]=?.+")
_PARSER = re.compile(r"_?(parse|\w*Version|(parse|digit|to)_version|version_(parse|(to_)?tuple))")
_INTROSPECTION = re.compile(r"\.__(all|annotations|code|dict|doc|signature)__")
_INSPECTORS = {"dir", "vars", "signature", "getfullargspec", "getargspec", "getmembers"}
_OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SKIPPED = Value(False, True)


class Checks:
    def __init__(self, names: Names, release: Version | None) -> None:
        """Without a release, whatever depends on one is HIDDEN."""
        self._names = names
        self._release = release

    def value_of(self, thing: Torch) -> Value:
        if match := _VERSION.fullmatch(thing.name):
            return self._version(match[1])
        if _INTROSPECTION.search(thing.name) and not thing.is_bound:
            return HIDDEN
        is_object = thing.is_instance or self._names.kind(thing.name) not in ("", "value")
        return Value(thing, False) if is_object else FREE

    def call(self, name: str, arguments: Sequence[Value]) -> Value | None:
        """Return what a function gives, by its last name, if the call has a well-known form."""
        given = [argument.known for argument in arguments]
        match name, given:
            case "hasattr", [owner, member]:
                return self._has(owner, member)
            case "getattr", [Torch() as owner, str(member), *default]:
                found = self._has(owner, member)
                if found.known is UNKNOWN:
                    return found
                if not found.known:
                    return arguments[-1]._replace(by_release=True) if default else HIDDEN
                thing = Torch(f"{owner.name}.{member}", "")
                return self.value_of(thing)._replace(by_release=True)
            case "import_module" | "__import__" | "importorskip", [str(top)] if top in PACKAGES:
                return Value(Torch(top, top), False)
            case "importorskip", [str(module), *_] if module.partition(".")[0] in PACKAGES:
                return self._exists(module)
            case "version" | "get_distribution", ["torch" | "torchvision" as package]:
                # The distribution stands in for its version, which is all that is asked of it.
                return values.apply(str, self._version(package))
            case "skipif" | "skipIf" | "xfail", [_, *_]:
                return values.negated(arguments[0])
            case "skipUnless", [_, *_]:
                return arguments[0]
            case "skip" | "xfail", _:
                return _SKIPPED
            case _, [Torch(), *_] if name in _INSPECTORS:
                return HIDDEN
        return self._comparison(name, given)

    def guess(self, name: str, arguments: Sequence[Value]) -> Value:
        """Return what a function gives whose code says nothing sure, by what it is asked."""
        texts = [argument.known for argument in arguments if isinstance(argument.known, str)]
        is_parser = _PARSER.fullmatch(name)
        if SPEAKS_OF_A_RELEASE.search(name):
            return HIDDEN
        if is_parser and len(arguments) == 1 and values.is_version(arguments[0].known):
            return values.apply(values.as_version, arguments[0])
        if any(text in PACKAGES for text in texts):
            return HIDDEN if "version" in name or any(map(values.is_version, texts)) else FREE
        for text in texts:
            if text.partition(".")[0] in PACKAGES and text.replace(".", "_").isidentifier():
                found = self._exists(text)
                if re.search("avail|exist|find_spec|has_", name):
                    return found if found.known else values.apply(lambda _: None, found)
                return HIDDEN
            if match := _REQUIREMENT.fullmatch(text):
                return values.apply(partial(values.meets, text), self._version(match[1]))
        return values.unknown(arguments)

    def _comparison(self, name: str, given: Sequence[object]) -> Value | None:
        """Work out `compare_version("torch", operator.ge, "1.8")` and `is_torch(">=", "1.8")`."""
        match given:
            case ["torch" | "torchvision" as package, sign, str(version), *_]:
                pass
            case [sign, str(version)] if "torch" in name.lower():
                package = "torchvision" if "torchvision" in name.lower() else "torch"
            case _:
                return None
        if isinstance(sign, Foreign):
            sign = _OPERATORS.get(sign.name.removeprefix("operator."))
        if not (isinstance(sign, str) and sign in values.SIGNS and values.is_version(version)):
            return None
        compare = partial(values.compare, values.SIGNS[sign])
        return values.apply(compare, self._version(package), Value(version, False))

    def _version(self, package: str) -> Value:
        if not self._release:
            return HIDDEN
        record = self._names.record
        text = str(self._release) if package == "torch" else record.torchvision(self._release)
        return Value(ReleaseString(text), True) if text else HIDDEN

    def _has(self, owner: object, member: object) -> Value:
        if not isinstance(member, str):
            return HIDDEN if isinstance(owner, Torch) else FREE
        thing = self._names.member(owner, member) if isinstance(owner, Torch | Instance) else None
        if isinstance(thing, Torch) and not thing.is_bound:
            return self._exists(thing.name)
        # An instance can have attributes of its own, and an unknown object may be a tensor.
        name = thing.name if isinstance(thing, Torch) else f"torch.Tensor.{member}"
        lifetime = self._names.record.lifetime(name)
        if not (lifetime.added_in or lifetime.removed_in):
            return FREE
        return self._exists(name) if isinstance(thing, Torch) else HIDDEN

    def _exists(self, name: str) -> Value:
        if not self._release:
            return HIDDEN
        status = self._names.record.lifetime(name).at(self._release).status
        return HIDDEN if status is Status.UNKNOWN else Value(status is not Status.ABSENT, True)
