"""Say what a name or an expression stands for, where that is sure."""

import ast
import builtins
from bisect import bisect_right
from dataclasses import dataclass, replace
from operator import attrgetter

from torch_repro._api.record import PACKAGES, Record
from torch_repro._script.syntax import dotted_name
from torch_repro._uses.model import (
    END,
    Binding,
    Imported,
    Module,
    Parameter,
    Position,
    Scope,
    start,
)
from torch_repro._uses.project import Project

TENSOR = "torch.Tensor"

# These always give one tensor, as functions of torch or as methods of a tensor.
_GIVE_A_TENSOR = {
    *("arange", "as_tensor", "empty", "eye", "from_numpy", "full", "linspace", "ones", "tensor"),
    *("rand", "randint", "randn", "randperm", "zeros", "cat", "stack", "diag", "einsum"),
    *("empty_like", "full_like", "ones_like", "rand_like", "randn_like", "zeros_like"),
    *("clone", "contiguous", "cpu", "cuda", "detach", "double", "float", "half", "long", "to"),
    *("expand", "flatten", "permute", "reshape", "squeeze", "t", "transpose", "unsqueeze", "view"),
    *("abs", "add", "bmm", "div", "exp", "log", "matmul", "mean", "mm", "mul", "sqrt", "sum"),
}
_EMPTY_BASES = {"builtins.object", "abc.ABC", "typing.Generic"}
_MOST_BINDINGS = 30


@dataclass(frozen=True, slots=True)
class Torch:
    """Something in torch, or with `is_instance` an object of one of its classes."""

    name: str
    given: str  # the start of the name that other code has fetched already, so that it exists
    is_instance: bool = False
    is_bound: bool = False  # it was reached through an instance
    is_starred: bool = False  # it came from `import *`


@dataclass(frozen=True, slots=True)
class Foreign:
    """Something built in, or in a package that is not read."""

    name: str


@dataclass(frozen=True, slots=True)
class Instance:
    """An object of one of the project's classes, or what `super()` gives in that class."""

    of: Scope
    is_super: bool = False


Thing = Torch | Foreign | Instance | Module | Scope
"""A scope stands for a class or a function of the project."""
Meaning = list[Binding] | Thing | None
"""A name means its bindings that may be in force, oldest first, or else a thing without any."""


class Names:
    def __init__(self, project: Project, record: Record) -> None:
        self.project = project
        self.record = record
        self._things: dict[Binding | ast.expr, Thing | None] = {}
        self._starred: dict[tuple[Scope, str], Meaning] = {}
        self._lineages: dict[Scope, list[Thing | None]] = {}

    def thing(self, node: ast.expr, scope: Scope) -> Thing | None:
        match node:
            case ast.Name(name):
                return self.agreed(self.lookup(name, scope, start(node)))
            case ast.Attribute(owner, name):
                return self.agreed(self.member(self.thing(owner, scope), name))
            case ast.Call():
                if node not in self._things:
                    self._things[node] = self._result(node, scope)
                return self._things[node]
            case ast.Subscript(operand) | ast.BinOp(operand):
                thing = self.thing(operand, scope)
                if isinstance(thing, Torch) and thing.is_instance:
                    return thing if thing.name == TENSOR else None
                # A generic class with its arguments, such as Sampler[int], is still that class.
                return thing if isinstance(node, ast.Subscript) and self._is_class(thing) else None
        return None

    def lookup(self, name: str, scope: Scope, at: Position) -> Meaning:
        """Find a variable, as Python does."""
        inner, is_later = scope, False
        while True:
            is_visible = scope is inner or not isinstance(scope.node, ast.ClassDef)
            if is_visible and (name in scope.bindings or name in scope.rebindings):
                bindings = _in_force(scope, name, at, is_later)
                if bindings or scope.is_function:
                    return bindings
            if not scope.outside:
                break
            is_later |= scope.is_function
            scope = scope.outside.scope
        return Foreign(f"builtins.{name}") if hasattr(builtins, name) else self._star(scope, name)

    def member(self, owner: Thing | None, name: str) -> Meaning:
        match owner:
            case Torch(is_instance=True):
                return Torch(f"{owner.name}.{name}", owner.name, is_bound=True)
            case Torch():
                return replace(owner, name=f"{owner.name}.{name}")
            case Foreign():
                return Foreign(f"{owner.name}.{name}")
            case Module(scope=scope):
                if name in scope.bindings or name in scope.rebindings:
                    return _in_force(scope, name, END, is_later=True)
                return self.project.submodule(owner, name) or self._star(scope, name)
            case Instance(of, is_super):
                return self._inherited(self.lineage(of)[is_super:], name, is_bound=True)
            case Scope(node=ast.ClassDef()):
                return self._inherited(self.lineage(owner), name, is_bound=False)
        return None

    def imported(self, imported: Imported, importer: Module) -> Meaning:
        full_name = f"{imported.module}.{imported.name}".strip(".")
        if not imported.level and full_name.partition(".")[0] in PACKAGES:
            return Torch(full_name, full_name)
        module = self.project.find(imported, importer)
        if not module:
            return Foreign(full_name)
        if not imported.name:
            return module
        if module is importer:  # `from . import name`, in a package's own `__init__.py`
            return self.project.submodule(module, imported.name)
        return self.member(module, imported.name)

    def called(self, thing: Thing | None) -> Torch | None:
        """Return the function or class of torch that gets the arguments of a call, if any."""
        if isinstance(thing, Scope) and isinstance(thing.node, ast.ClassDef):
            # A decorator, such as dataclass, may write a constructor.
            is_plain = not thing.node.decorator_list
            thing = self.agreed(self.member(Instance(thing), "__init__")) if is_plain else None
        elif isinstance(thing, Torch) and thing.is_instance:
            thing = Torch(f"{thing.name}.forward", f"{thing.name}.forward", is_bound=True)
        return thing if isinstance(thing, Torch) else None

    def lineage(self, of: Scope) -> list[Thing | None]:
        """List a class and all its bases, depth first. None is a base that is not known."""
        if of not in self._lineages:
            assert isinstance(of.node, ast.ClassDef)
            assert of.outside
            self._lineages[of] = [of, None]  # in case it inherits from itself
            found: list[Thing | None] = [of]
            for node in of.node.bases:
                base = self.thing(node, of.outside.scope)
                if isinstance(base, Scope) and self._is_class(base):
                    found += self.lineage(base)
                elif not (isinstance(base, Foreign) and base.name in _EMPTY_BASES):
                    found.append(base if isinstance(base, Torch) else None)
            self._lineages[of] = list(dict.fromkeys(found))
        return self._lineages[of]

    def kind(self, name: str) -> str:
        """Return "module", "class", "function" or "value", as the last release to have it says."""
        kinds = [found.kind for found in self.record.lifetime(name).found.values() if found.kind]
        return kinds[-1] if kinds else ""

    def _is_class(self, thing: Thing | None) -> bool:
        if isinstance(thing, Torch):
            return not thing.is_instance and self.kind(thing.name) == "class"
        if isinstance(thing, Foreign):
            return thing.name in _EMPTY_BASES
        return isinstance(thing, Scope) and isinstance(thing.node, ast.ClassDef)

    def _inherited(self, lineage: list[Thing | None], name: str, is_bound: bool) -> Meaning:
        classes = [base for base in lineage if isinstance(base, Scope)]
        if fields := [binding for base in classes for binding in base.fields.get(name, [])]:
            return [*(b for base in classes for b in base.bindings.get(name, [])), *fields]
        others = [base for base in lineage if not isinstance(base, Scope)]
        for base in lineage:
            if isinstance(base, Scope) and name in base.bindings:
                return _in_force(base, name, END, is_later=True)
            if isinstance(base, Torch) and name == "__init__" and base is others[0]:
                return Torch(f"{base.name}.{name}", base.name, is_bound=is_bound)
        has_fallback = any("__getattr__" in base.bindings for base in classes)
        if len(others) == 1 and isinstance(base := others[0], Torch) and not has_fallback:
            return Torch(f"{base.name}.{name}", base.name, is_bound=is_bound)
        return None

    def _star(self, scope: Scope, name: str) -> Meaning:
        """Find a name that only `from module import *` can have given."""
        if not scope.stars or name.startswith("_"):
            return None
        if (scope, name) not in self._starred:
            self._starred[scope, name] = None  # modules may import each other
            sources = [self.imported(star, scope.module) for star in reversed(scope.stars)]
            meanings = [self.member(s, name) for s in sources if isinstance(s, Module)]
            meanings += [
                Torch(f"{source.name}.{name}", source.name, is_starred=True)
                for source in sources
                if isinstance(source, Torch) and self.kind(f"{source.name}.{name}")
            ]
            found = [meaning for meaning in meanings if meaning]
            has_rival = len(found) > 1 or any(isinstance(source, Foreign) for source in sources)
            if found and not (isinstance(found[0], Torch) and has_rival):
                self._starred[scope, name] = found[0]
        return self._starred[scope, name]

    def agreed(self, meaning: Meaning) -> Thing | None:
        """Return what all bindings stand for. None is left out, since it has no attributes."""
        if not isinstance(meaning, list):
            return meaning
        if len(meaning) == 1:
            return self._bound(meaning[0])
        things = {self._bound(binding) for binding in meaning if not _is_none(binding)}
        return things.pop() if len(things) == 1 else None

    def _bound(self, binding: Binding) -> Thing | None:
        if binding not in self._things:
            self._things[binding] = None  # in case it depends on itself
            thing = self._value(binding)
            if isinstance(thing, Torch):
                thing = replace(thing, given=thing.name, is_starred=False)
            self._things[binding] = thing
        return self._things[binding]

    def _value(self, binding: Binding) -> Thing | None:
        scope = binding.place.scope
        match binding.value:
            case Imported() as imported:
                return self.agreed(self.imported(imported, scope.module))
            case Parameter("self" | "cls" as name) if scope.outside:
                if self._is_class(owner := scope.outside.scope):
                    return Instance(owner) if name == "self" else owner
            case Parameter(annotation=ast.expr() as annotation) if scope.outside:
                return self._instance(self.thing(annotation, scope.outside.scope))
            case ast.expr() as node:
                return self.thing(node, scope)
            case Scope() as definition:
                return definition
        return None

    def _result(self, call: ast.Call, scope: Scope) -> Thing | None:
        match self.thing(call.func, scope):
            case Foreign("builtins.super"):
                classes = [s for s in scope.and_outer() if isinstance(s.node, ast.ClassDef)]
                named = dotted_name(call.args[0]) if call.args else ""
                is_own = classes and named in ("", getattr(classes[0].node, "name", ""))
                return Instance(classes[0], is_super=True) if is_own else None
            case Torch(name) as function if not function.is_instance:
                owner, _, last = name.rpartition(".")
                if owner in ("torch", TENSOR) and last in _GIVE_A_TENSOR:
                    return Torch(TENSOR, TENSOR, is_instance=True)
                return self._instance(function)
            case Scope() as definition:
                return self._instance(definition)
        return None

    def _instance(self, of: Thing | None) -> Thing | None:
        if not self._is_class(of):
            return None
        if isinstance(of, Torch):
            is_tensor = of.name.endswith("Tensor") and of.name.count(".") == 1  # as in FloatTensor
            name = TENSOR if is_tensor else of.name
            return Torch(name, name, is_instance=True)
        return Instance(of) if isinstance(of, Scope) else None


def _in_force(scope: Scope, name: str, at: Position, is_later: bool) -> list[Binding]:
    """List the bindings that may hold at a position, or with `is_later` at any time after it."""
    bindings = scope.bindings.get(name, [])
    first = last = bisect_right(bindings, at, key=attrgetter("at"))
    while first and last - first <= _MOST_BINDINGS:
        first -= 1
        if bindings[first].until >= at:
            break
    since = bindings[first].at if first < last else (0, 0)
    found = bindings[first:last]
    for binding in bindings[last : last + _MOST_BINDINGS]:
        if is_later or (binding.loop_start and since < binding.loop_start < at):
            found.append(binding)
    return found + scope.rebindings.get(name, [])[:_MOST_BINDINGS]


def _is_none(binding: Binding) -> bool:
    return isinstance(binding.value, ast.Constant) and binding.value.value is None
