"""Run a script as `python script.py` would, and write down what happens in it.

Usage: python launch.py SCRIPT REPORT [ARGUMENT...]

The job's watcher, if it has one, is wrapped around the script as torch_repro_watch.py describes.
"""

from __future__ import annotations

import atexit
import builtins
import json
import os
import re
import sys
import types
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from typing import Any

TEST_MESSAGE_LIMIT = 4000
MOST_CAUGHT = 50


def open_report(path: str) -> int:
    """Open it for many processes to add to. This avoids open(), which a test may have mocked."""
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def write_event(report: int, event: dict[str, object]) -> None:
    os.write(report, json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n")


def note(report: str, event: dict[str, object]) -> None:
    """Write one event. No descriptor stays open, since a script may close or count them."""
    with suppress(OSError, TypeError):  # a test may have mocked the functions of os
        stream = open_report(report)
        write_event(stream, event)
        os.close(stream)


def own_files(report: str, script: str | None = None) -> Callable[[str], bool]:
    """Make the test of whether a file is the user's own, for a script or else for a project.

    A script's files lie outside Python, its packages, this tool and the run's folder, unless they
    were copied there. A project's files have all been copied there, beside this tool's helpers.
    """
    run_folder = os.path.dirname(report) + os.sep
    others = (run_folder, *(os.path.dirname(path) + os.sep for path in (os.__file__, __file__)))

    def is_own(file: str) -> bool:
        if script is None:
            is_helper = file.startswith("<") or os.path.basename(file).startswith("torch_repro_")
            real = os.path.realpath(file)
            is_helper = is_helper or real.startswith(f"{run_folder}watcher{os.sep}")
            return not is_helper and real.startswith(run_folder)
        if file == script or file.startswith(f"{run_folder}script{os.sep}"):
            return True
        is_installed = file.startswith(others) or re.search("(site|dist)-packages", file)
        return os.path.isabs(file) and not is_installed

    return is_own


def watch_imports(is_own: Callable[[str], bool], report: str) -> None:
    """Note each module of the user's as it is read, since a change to it may change the outcome."""
    read = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, name: str) -> types.CodeType | None:
        if is_own(self.path):
            with suppress(OSError):
                stat = os.stat(self.path)
                found = {os.path.realpath(self.path): f"{stat.st_size} {stat.st_mtime}"}
                note(report, {"ending": "imported", "name": name, "found": found})
        return read(self, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


class FailedImports:
    """This last finder looks beside the script, so that the tool notices a module added later."""

    def __init__(self, folder: str, is_own: Callable[[str], bool]) -> None:
        self._folder, self._is_own = folder, is_own

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        importer = sys._getframe(1)
        while importer.f_back and "importlib" in importer.f_code.co_filename:
            importer = importer.f_back
        if path is None and self._is_own(importer.f_code.co_filename):
            for candidate in (f"{name}.py", f"{name}/__init__.py"):
                os.path.exists(os.path.join(self._folder, candidate))


def watch_tests(
    is_own: Callable[[str], bool], report: str, with_pytest: bool, watch: Any = None
) -> None:
    """A runner ends in the same SystemExit whatever failed, so note what each test did."""
    noted = set()

    def note_test(test: str, ending: str, error: BaseException | None) -> None:
        if (test, ending) not in noted:
            noted.add((test, ending))
            found = errors.describe(error, is_own, TEST_MESSAGE_LIMIT) if error else {}
            note(report, {**found, "ending": "tested", "found": {test: ending} if test else {}})
            if watch and error:
                watch.end(error)

    load("torch_repro_tests.py").start(note_test, with_pytest)


def watch_handlers(report: str) -> Callable[[], None]:
    """Make the function that a script's handlers call, to note what they caught."""
    noted: list[dict[str, object]] = []

    def note_caught() -> None:
        error = sys.exc_info()[1]
        if error is not None and len(noted) < MOST_CAUGHT:
            event = {"ending": "caught", **errors.text_of(error, TEST_MESSAGE_LIMIT)}
            if event not in noted:
                noted.append(event)
                note(report, event)

    return note_caught


def keep_bytecode() -> None:
    """Let a smoke test write the environment's byte-code, so that later runs start sooner."""
    write = SourceFileLoader.set_data

    def set_data(self: SourceFileLoader, path: str, *rest: Any, **named: Any) -> None:
        if path.startswith(sys.prefix + os.sep):
            write(self, path, *rest, **named)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign]
    sys.dont_write_bytecode = False


def hide_mps() -> None:
    """A Mac's GPU has no variable that hides it, so torch is made to say that there is none."""
    run = SourceFileLoader.exec_module

    def exec_module(self: SourceFileLoader, module: types.ModuleType) -> None:
        if module.__name__ == "torch.backends.mps":
            for name in ("_is_mps_available", "_mps_is_available"):
                setattr(sys.modules["torch._C"], name, lambda: False)
        run(self, module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]


def wait_for_gpu() -> None:
    """Kernels run on after their calls return, and an error in one is raised by a later call."""
    if "TORCH_REPRO_EMULATOR_REPORT" in os.environ:  # no kernel runs there
        return
    cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
    # Tests mock the function, and the oldest releases lack it. The variable is private.
    signs = [
        getattr(cuda, name) for name in ("_initialized", "is_initialized") if hasattr(cuda, name)
    ]
    if signs and all(sign() if callable(sign) else sign for sign in signs):
        cuda.synchronize()


def execute(code: types.CodeType, module: types.ModuleType) -> None:
    try:
        exec(code, vars(module))
    except SystemExit as leaving:
        if not leaving.code:
            wait_for_gpu()
        raise
    wait_for_gpu()


def load(file: str) -> Any:
    """Load a module without taking its name from the script."""
    module = types.ModuleType("torch_repro_watcher")
    path = module.__file__ = os.path.join(os.path.dirname(__file__), file)
    SourceFileLoader(module.__name__, path).exec_module(module)
    return module


errors = load("torch_repro_errors.py")


def prepare_python() -> None:
    """Do what the supervisor asks of every Python in a run."""
    if os.environ.get("TORCH_REPRO_HIDE_MPS"):
        hide_mps()
    if os.environ.get("TORCH_REPRO_AUDIT"):
        load("torch_repro_audit.py").start(os.environ["TORCH_REPRO_AUDIT"])
    else:
        load("torch_repro_unwatched.py").start()


def watch_of(script: str, report: str) -> Any:
    """Return the Watch of this process, or None if the job has no watcher."""
    if not os.path.exists(os.path.join(os.path.dirname(report), "watcher")):
        return None
    is_own = own_files(report, None if script.endswith(os.sep) else script)
    write = partial(write_event, open_report(report))
    return load("torch_repro_watch.py").Watch(script, report, is_own, errors.own_rank, write)


def start_in_child(script: str, report: str) -> None:
    watch_tests(own_files(report, script), report, with_pytest=True)
    watch = watch_of(script, report)
    if watch and watch.in_children:
        watch.last_until_exit()


def note_imports(report: str, process: int, names: list[str]) -> None:
    """Note if the environment's own copy of each module was imported to its end."""

    def is_imported(name: str) -> bool:
        module = sys.modules.get(name)
        spec = vars(module).get("__spec__") if type(module) is types.ModuleType else None
        is_own = str(getattr(spec, "origin", "")).startswith(sys.prefix + os.sep)
        return is_own and not getattr(spec, "_initializing", True)

    if names and os.getpid() == process and all(map(is_imported, names)):
        note(report, {"ending": "imports_worked"})


def note_the_end(report: str, process: int) -> None:
    if os.getpid() == process:
        with suppress(OSError):
            os.mkdir(report + ".ended")
            if "TORCH_REPRO_EMULATOR_REPORT" in os.environ:
                write_event(open_report(report), {"ending": "exiting"})


def main(script: str, report: str, *arguments: str) -> None:
    is_own = own_files(report, script)
    module = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", script)
    vars(module).update(__file__=script, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"] = module
    sys.argv = [script, *arguments]
    crashes = load("torch_repro_crashes.py")
    crashes.start(report)
    sys.meta_path.insert(0, crashes.SpawnHook(report))
    children = load("torch_repro_children.py").Children(script, report, is_own)
    children.reach_users_own()
    sys.path[0] = os.path.dirname(script)
    prepare_python()
    if os.environ.pop("KEEP_BYTECODE", ""):
        keep_bytecode()
    load("torch_repro_listing.py").list_once(sys.path[0])
    source, process = loader.get_data(script), os.getpid()
    watch_tests(is_own, report, with_pytest=True)
    watch_imports(is_own, report)
    sys.meta_path.append(FailedImports(sys.path[0], is_own))
    # Handlers run last to first, so after this one only the interpreter's own exit is left.
    atexit.register(note_the_end, report, process)
    imports = os.environ.pop("TORCH_REPRO_IMPORTS", "").split()
    atexit.register(note_imports, report, process, imports)
    rewrite, checks = load("rewrite.py"), os.environ.pop("TORCH_REPRO_CHECKS", "").split()
    program = rewrite.noting(
        script,
        source,
        checks,
        lambda line: note(report, {"ending": "checked", "found": {"line": line}}),
        watch_handlers(report),
    )
    if os.environ.pop("TORCH_REPRO_COUNT_STATEMENTS", ""):
        program = rewrite.noting_statements(program, report)
    has_gpu = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    spare = open_report(report)  # the script may use up all descriptors
    try:
        watch = watch_of(script, report)
        if watch and watch.in_children:
            children.reach_all()
        with watch.around_script() if watch else nullcontext():
            execute(compile(program, script, "exec", dont_inherit=True), module)
    except BaseException as error:
        exiting = isinstance(error, SystemExit)
        if os.getpid() == process:
            with suppress(OSError):
                os.close(spare)
            note(report, {**errors.describe(error, is_own), "found": {"has_gpu": has_gpu}})
        if exiting:
            raise
        while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
            error.__traceback__ = error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
