"""What the torch-repro command does, for Python programs. See docs/api.md.

The names in `__all__` are the whole public interface. The calls print nothing, and raise ReproError
where the command would give an error. __init__.pyi lists the names, and each is imported on first
use, since the command line starts through this file too.
"""

import lazy_loader

from torch_repro._common import errors as _errors

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        try:
            _errors.require_supported_system()
        except _errors.InputError as error:
            raise ImportError(f"{error} {error.next_step}") from None
    return _load(name)
