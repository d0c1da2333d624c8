"""Become a project's command, in a copy of the project. It stands in for launch.py.

Usage: python command.py PROJECT REPORT COMMAND...
PROJECT holds source/, which is the checkout, and site/, which is the project installed.
"""

import os
import shutil
import signal
import sys
from pathlib import Path


def main(project: str, report: str, *command: str) -> None:
    work, site = Path.cwd(), Path(report).with_name("site")
    shutil.copytree(Path(project, "site"), site)
    shutil.copy(Path(__file__).with_name("pytest_report.py"), site / "torch_repro_report.py")
    for path in Path(project, "source").iterdir():
        if not (work / path.name).is_symlink():  # --data of that name is there already
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, work / path.name)

    def put_first(name: str, value: object, separator: str = os.pathsep) -> None:
        os.environ[name] = separator.join(filter(None, [str(value), os.environ.get(name)]))

    put_first("PATH", site / "bin")
    put_first("PYTHONPATH", site)
    put_first("PYTEST_PLUGINS", "torch_repro_report", ",")
    os.environ["TORCH_REPRO_TESTS"] = f"{report}.tests"
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    Path(report).touch()
    # A pytest or a torchrun from elsewhere on PATH would run another torch.
    found = Path(shutil.which(command[0]) or os.devnull)
    ours = found.parent in (site / "bin", Path(sys.executable).parent) or "/" in command[0]
    if not found.is_file() or not (ours or b"python" not in found.open("rb").readline(200)):
        print(f"{command[0]}: command not found", file=sys.stderr)
        sys.exit(127)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
