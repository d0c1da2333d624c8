"""A watcher that records what code outside torch does with torch, as lines of a script.

instrument.py makes that code call hooks.py, which notes steps. The settings are:

- `has_data`: the run may read the user's data.
- `with_values`: the user's own values and files are wanted too.
- `imposed`: by "site turn", code for the result or exception that a step gets in place of its own.
"""

from __future__ import annotations

import builtins
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ..._runner.inside.seeds import seed_all
from .describe import Describer
from .hooks import Hooks
from .instrument import HOOK, Importer
from .steps import Steps


def watch_warnings(steps: Steps) -> None:
    show = vars(warnings)["_showwarnmsg"]

    def note_warning(warning: Any) -> None:
        if steps.thread.within:
            text = f"{warning.category.__name__}: {warning.message}"
            steps.note({"step": steps.thread.within, "warning": text})
        show(warning)

    vars(warnings)["_showwarnmsg"] = note_warning


@contextmanager
def watching(script: str, settings: dict[str, Any], note: Callable[..., None]) -> Iterator[None]:
    steps = Steps(settings, note)
    hooks = vars(builtins)[HOOK] = Hooks(steps)
    importer = Importer(script, settings["own_file"], steps.speller.constants)
    os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "") + " --assert=plain"
    importer.start()
    torch = import_module("torch")
    note({"loaded_with_torch": [name for name in sys.modules if name.startswith("torch.")]})
    seed_all(0)
    if hasattr(torch, "manual_seed"):  # this call is a step, so that a script can repeat it
        hooks.callee(":0:1", hooks.read(":0:0", torch, "manual_seed"))(0)
    os.register_at_fork(after_in_child=steps.forget)
    watch_warnings(steps)
    sys.settrace(importer.replace_main)
    try:
        yield
    except BaseException as error:
        steps.note_failure(error)
        raise
    finally:
        steps.thread.is_paused = True
        Describer(steps.speller, note).describe_all()
