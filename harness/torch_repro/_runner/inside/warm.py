"""Run job after job as supervise.py would, each in a fork of a process that has imported torch.

Requests and replies are lines of JSON. The first request only sets the environment, and is answered
with an empty object. When the input closes, the run in hand is ended, and so is this program.
"""

from __future__ import annotations

import atexit
import gc
import json
import os
import random
import sys
import threading
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

SCRATCH = "TORCH_REPRO_WARM_SCRATCH"
HERE = os.path.dirname(__file__)
sys.path.insert(0, HERE)
supervisor, scratch, bytecode = (
    import_module(f"supervisor.{name}") for name in ("run", "scratch", "bytecode")
)
sys.path[:] = [path for path in sys.path if path != HERE]
for name in [name for name in sys.modules if name.partition(".")[0] == "supervisor"]:
    del sys.modules[name]  # a script may have a module of this name


def become(
    job: dict[str, Any], root: Path, command: list[str], variables: dict[str, str]
) -> NoReturn:
    """Run a Python program, and end as Python does, but without taking torch apart."""
    status = 1
    try:
        os.close(REPLIES)
        os.environ.update(variables)
        seed(job["trial"])
        sys.argv = command
        sys.path.insert(0, HERE)
        program = compile(Path(command[0]).read_bytes(), command[0], "exec", dont_inherit=True)
        exec(program, {"__name__": "__main__", "__file__": command[0]})
        status = 0
    except SystemExit as leaving:
        if isinstance(leaving.code, (int, type(None))):
            status = leaving.code or 0
        else:
            print(leaving.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            if job["is_first"]:
                (root / "imported").write_text("\n".join(installed_modules()))
        finally:
            os._exit(status)


def seed(trial: int) -> None:
    """Forks would all draw the same random numbers, and hide that a script fails only by chance."""
    random.seed(trial)
    with suppress(KeyError, AttributeError):
        sys.modules["numpy"].random.seed(trial)
    with suppress(KeyError, AttributeError):
        sys.modules["torch"].default_generator.manual_seed(trial)


def installed_modules() -> list[str]:
    folders = (sys.prefix + os.sep, os.path.dirname(os.__file__) + os.sep)
    modules = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
    return [name for name, own in modules.items() if str(own.get("__file__")).startswith(folders)]


def preload(modules: list[str]) -> None:
    for name in modules:
        with suppress(Exception):  # a script that imports it will meet the same error
            if not name.endswith("__main__"):  # that would run a program, and unconfined
                import_module(name)
    gc.freeze()  # so that collections in a fork neither scan nor copy these pages


def reply(fields: dict[str, object]) -> None:
    with open(REPLIES, "w", closefd=False) as stream:
        print(json.dumps(fields), file=stream)


def serve(root: Path) -> None:
    """Every run has the same folder, emptied, since modules remember paths as they are imported."""
    os.dup2(2, 1)  # so that an import's output is not taken for a reply
    supervisor.prepare()
    preload(["torch"])
    reply({})
    with open(0, "rb", closefd=False) as requests:  # sys.stdin is the scripts'
        for count, line in enumerate(requests):
            job = {**json.loads(line), "is_first": count == 0}
            reply(supervisor.run(job, root, partial(become, job, root)))
            imported = scratch.read(root, "imported").split()
            scratch.empty(root)
            if count == 0:  # torch imports much on first use: an optimizer takes seconds
                preload(imported)


def restart_with_environment() -> NoReturn:
    """Start again with the job's variables, which Python and torch read only as they start."""
    job = json.loads(sys.stdin.buffer.readline())
    if job["bytecode"]:
        bytecode.catch_up(job["bytecode"])
    root = scratch.create()
    os.chdir(root)
    # Threads that spin as they wait make small operations many times slower on a busy machine.
    variables = {"OMP_WAIT_POLICY": "PASSIVE", **scratch.variables(job, root), SCRATCH: str(root)}
    os.execve(sys.executable, [sys.executable, __file__], variables)


if __name__ == "__main__":
    if sys.flags.isolated:  # as the tool starts it
        restart_with_environment()
    REPLIES = os.dup(1)
    folder = Path(os.environ.pop(SCRATCH))
    try:
        serve(folder)
    finally:
        scratch.remove(folder)
    os._exit(0)
