"""Become a project's command, in a copy of the project. It stands in for launch.py.

Usage: python command.py PROJECT REPORT COMMAND...
PROJECT holds source/, which is the checkout, and site/, which is the project installed.
"""

import os
import shutil
import signal
import sys
from pathlib import Path

HELPERS = {
    "launch.py": "torch_repro_launch.py",
    "torch_repro_audit.py": "torch_repro_audit.py",
    "torch_repro_crashes.py": "torch_repro_crashes.py",
    "torch_repro_errors.py": "torch_repro_errors.py",
    "torch_repro_tests.py": "torch_repro_tests.py",
    "torch_repro_unwatched.py": "torch_repro_unwatched.py",
    "torch_repro_watch.py": "torch_repro_watch.py",
    "pytest_report.py": "torch_repro_report.py",
    "watch_python.py": "sitecustomize.py",
}


def main(project: str, report: str, *command: str) -> None:
    source, site = Path(project, "source"), Path(report).with_name("site")
    shutil.copytree(Path(project, "site"), site)
    for helper, name in HELPERS.items():
        shutil.copy(Path(__file__).with_name(helper), site / name)
    for file in filter(Path.is_file, source.rglob("*")):
        file.relative_to(source).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, file.relative_to(source))

    def put_first(name: str, value: object, separator: str = os.pathsep) -> None:
        os.environ[name] = separator.join(filter(None, [str(value), os.environ.get(name)]))

    put_first("PATH", site / "bin")
    put_first("PYTHONPATH", site)
    put_first("PYTEST_PLUGINS", "torch_repro_report", ",")
    os.environ["TORCH_REPRO_REPORT"] = os.path.realpath(report)
    os.environ["TORCH_REPRO_PREFIX"] = os.path.realpath(sys.prefix)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    Path(report).touch()
    try:
        os.execvp(command[0], command)
    except OSError:
        print(f"{command[0]}: command not found", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
