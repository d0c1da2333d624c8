"""The program with all of its commands. A feature adds its own in a `command.py`.

A command imports its logic when it is called, so that --help and completion start quickly.
"""

from importlib import import_module
from pathlib import Path

from torch_repro._cli.app import app

__all__ = ["app"]

for _file in sorted(Path(__file__).parents[1].glob("*/command.py")):
    import_module(f"torch_repro.{_file.parent.name}.command")
