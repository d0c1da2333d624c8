"""The commands: each parses, calls the API, and prints.

Each imports its part of the API when it is called, so that --help and completion start quickly.
"""

from importlib import import_module

from harness.cli.app import app

__all__ = ["app"]

# In the order of --help.
_MODULES = "bisect run known reduce explain compare cross support table machine"
for _name in _MODULES.split():
    import_module(f"{__name__}.{_name}")
