"""The objects that hooks.py hands to instrumented code, in place of those that it asked for."""

from __future__ import annotations

import operator
from functools import lru_cache, partial
from typing import Any

from .kinds import torch_base


@lru_cache(maxsize=None)
def operation(form: str) -> Any:
    """Turn a form such as "{} + {}" or "{} += {}" into a function."""
    code, scope = form.format("a", "b"), {"__name__": __name__}
    in_place = form.endswith("= {}") and form[3:-3] not in ("==", "!=", "<=", ">=")
    body = f"{code}; return a" if in_place else f"return {code}"
    exec(f"def function(a, b=None): {body}", scope)
    return scope["function"]


class Traced:
    """A constant in a check, such as True or 3, and the latest step that gave it."""

    def __init__(self, value: object, number: int) -> None:
        self.value, self.number = value, number


class Proxy:
    """It stands in for an object during one use of an attribute or an item."""

    def __init__(self, hooks: Any, site: str, owner: object) -> None:
        object.__setattr__(self, "parts", (hooks, site, owner))

    def __getattribute__(self, name: str) -> object:
        hooks, site, owner = object.__getattribute__(self, "parts")
        return hooks.read(site, owner, name)

    def __setattr__(self, name: str, value: object) -> None:
        hooks, site, owner = object.__getattribute__(self, "parts")
        hooks.write(site, owner, name, value)

    def __delattr__(self, name: str) -> None:
        hooks, site, owner = object.__getattribute__(self, "parts")
        hooks.apply(site, "write", f"del {{}}.{name}", lambda it: delattr(it, name), owner)

    def __getitem__(self, key: object) -> object:
        hooks, site, owner = object.__getattribute__(self, "parts")
        if issubclass(type(owner), type):  # as in Dataset[int]
            return owner[key]
        kind = "call" if torch_base(type(owner)) and hasattr(owner, "ndim") else "read"
        return hooks.apply(site, kind, "{}[{}]", operation("{}[{}]"), owner, key)

    def __setitem__(self, key: object, value: object) -> None:
        hooks, site, owner = object.__getattribute__(self, "parts")
        hooks.apply(site, "write", "{}[{}] = {}", operator.setitem, owner, key, value)

    def __delitem__(self, key: object) -> None:
        hooks, site, owner = object.__getattribute__(self, "parts")
        hooks.apply(site, "write", "del {}[{}]", operator.delitem, owner, key)


class Compiled:
    """It stands in for the result of torch.compile, which would compile the hooks too."""

    def __init__(self, model: Any = None, **_: object) -> None:
        self.model = model

    def __call__(*given: Any, **named: object) -> Any:
        self, *arguments = given
        return Compiled(*arguments) if self.model is None else self.model(*arguments, **named)

    def __get__(self, instance: object, _: object) -> object:
        return self if instance is None else partial(self, instance)

    def __getattr__(self, name: str) -> object:
        return self.model if name == "_orig_mod" else getattr(vars(self).get("model"), name)


class Block:
    """It stands in for a context manager of torch's."""

    def __init__(self, hooks: Any, site: str, manager: Any) -> None:
        self.steps, self.site, self.manager = hooks.steps, site, manager
        self.number = 0

    def __enter__(self) -> object:
        write = partial(self.steps.speller.code, self.manager)
        started = partial(setattr, self, "number")
        return self.steps.run(self.site, "enter", write, self.manager.__enter__, started)

    def __exit__(self, *error: object) -> Any:
        self.steps.add(kind="exit", same=self.number, within=self.steps.thread.within)
        return self.manager.__exit__(*error)
