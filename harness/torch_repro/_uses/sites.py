"""Turn the sites at which code touches torch into uses, and ask the record about them."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch_repro._api.lifetime import Lifetime
from torch_repro._api.record import PACKAGES, Record
from torch_repro._uses.model import Imported, Site, end
from torch_repro._uses.names import Foreign, Names, Torch
from torch_repro._uses.sources import Source

IMPORTERS = (Foreign("importlib.import_module"), Foreign("builtins.__import__"))


class Need(NamedTuple):
    """A use needs a module, a name, a keyword or a number of positional arguments."""

    lifetime: Lifetime
    error: str  # what Python raises if it is absent
    keyword: str = ""
    positionals: int = 0


@dataclass(frozen=True)
class Use:
    name: str  # as the code spells it, but without the code's own aliases
    site: Site = field(repr=False)
    given: str = ""  # this start of the name was fetched elsewhere, and fails there if it is gone
    module: str = ""  # this start of the name is imported
    is_bound: bool = False  # it is reached through an instance
    is_starred: bool = False  # it comes from `import *`

    @property
    def file(self) -> Path:
        return self._source.file

    @property
    def line(self) -> int:
        return self._source.line_in_file(self.site.at[0])

    @property
    def last_line(self) -> int:
        return self._source.line_in_file(end(self.site.call)[0]) if self.site.call else self.line

    @property
    def is_called(self) -> bool:
        return bool(self.site.call and not self.module)

    @property
    def keywords(self) -> tuple[str, ...]:
        given = self.site.call.keywords if self.site.call and self.is_called else []
        return tuple(keyword.arg for keyword in given if keyword.arg)

    @property
    def positionals(self) -> int:
        """Count the positional arguments as the record does: with a method's `self` only."""
        given = self.site.call.args if self.site.call and self.is_called else []
        count = sum(not isinstance(argument, ast.Starred) for argument in given)
        return max(count + self.is_bound - self.name.endswith(".__init__"), 0)

    @property
    def errors(self) -> set[str]:
        """Return the errors that the use can raise for something that a release lacks."""
        if self.module:
            return {"ImportError", "ModuleNotFoundError"}
        return {"AttributeError", "NameError", "TypeError", "RuntimeError"}

    @property
    def _source(self) -> Source:
        return self.site.place.scope.module.source

    def needs(self, record: Record) -> Iterator[Need]:
        """Yield what must be there, in the order in which Python finds out."""
        if self.module:
            yield Need(record.lifetime(self.module, as_module=True), "ModuleNotFoundError")
            if self.name != self.module:
                yield Need(record.lifetime(self.name), "ImportError")
            return
        yield Need(record.lifetime(self.name), "NameError" if self.is_starred else "AttributeError")
        for keyword in self.keywords:
            yield Need(record.lifetime(self.name, keyword=keyword), "TypeError", keyword)
        if count := self.positionals:
            yield Need(record.lifetime(self.name, positional=count), "TypeError", positionals=count)


def find_uses(names: Names) -> list[Use]:
    """List all uses in the project, guarded or not, and load the modules that it imports."""
    uses = []
    for module in names.project.follow_imports():
        for site in module.sites:
            with suppress(RecursionError):  # a very long chain of aliases or calls is not followed
                if use := use_at(site, names):
                    uses.append(use)
    return uses


def use_at(site: Site, names: Names) -> Use | None:
    if isinstance(site.what, Imported):
        module, name, level = site.what
        is_torch = not level and module.partition(".")[0] in PACKAGES
        return Use(f"{module}.{name}".rstrip("."), site, module=module) if is_torch else None
    thing = names.thing(site.what, site.place.scope)
    match site.call:
        case ast.Call(args=[ast.Constant(str(module))]) if thing in IMPORTERS:
            is_torch = module.partition(".")[0] in PACKAGES
            return Use(module, site, module=module) if is_torch else None
        case ast.Call():
            thing = names.called(thing)
        case _ if isinstance(thing, Torch) and thing.name == thing.given:
            return None
    if not isinstance(thing, Torch):
        return None
    return Use(thing.name, site, thing.given, "", thing.is_bound, thing.is_starred)
