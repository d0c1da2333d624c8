"""Thin sessions over the torch-repro command. Whatever follows `--` passes through."""

import hashlib
import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"


def install(session: nox.Session, target: str = ".") -> None:
    """Install the project, unless this environment already matches pyproject.toml."""
    if session.venv_backend == "none":
        return
    stamp = Path(session.virtualenv.location, "installed")
    wanted = hashlib.sha256(Path("pyproject.toml").read_bytes() + bytes(Path.cwd())).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        session.install("--editable", target)
        stamp.write_text(wanted)


def torch_repro(session: nox.Session, command: str, success: tuple[int, ...] = (0,)) -> None:
    install(session)
    session.chdir(session.invoked_from)
    session.run("torch-repro", command, *session.posargs, success_codes=success, stderr=None)


@nox.session
def bisect(session: nox.Session) -> None:
    """Find the releases that have a script's bug: nox -s bisect -- SCRIPT"""
    torch_repro(session, "bisect", success=(0, 1))  # "it passes everywhere" is an answer too


@nox.session
def matrix(session: nox.Session) -> None:
    """Run the repros on every release that results/ lacks: nox -s matrix -- --from 2.14"""
    torch_repro(session, "matrix")


@nox.session
def publish(session: nox.Session) -> None:
    """Write the table as a site, JSON and Markdown, by default to site/."""
    session.posargs[:] = session.posargs or ["--out", "site"]
    torch_repro(session, "publish")


@nox.session
def images(session: nox.Session) -> None:
    """List or build the Docker images: nox -s images -- build 1.12.0"""
    session.posargs[:] = session.posargs or ["list"]
    torch_repro(session, "images")


@nox.session
def portable(session: nox.Session) -> None:
    """Make dist/portable/, for `matrix --python` on a closed machine: nox -s portable -- 3.12"""
    folder = Path("dist/portable")
    dependencies = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    heavy = ("docker", "libcst", "mpmath", "uv")
    light = [text for text in dependencies if not text.startswith(heavy)]
    into = [f"--target={folder}", "--no-compile"]
    for_python = [f"--python-version={version}" for version in session.posargs]
    shutil.rmtree(folder, ignore_errors=True)
    session.install(*into, *for_python, "--only-binary=:all:", *light)
    session.install(*into, "--no-deps", "--upgrade", ".")
    shutil.copy("harness/torch_repro/__main__.py", folder)
    shutil.copytree("repros", folder / "repros")


@nox.session
def reference(session: nox.Session) -> None:
    """Write docs/reference.md from the commands' help."""
    install(session)
    with Path("docs/reference.md").open("w") as page:
        session.run("python", ".ci/reference.py", stdout=page, stderr=None)


@nox.session
def benchmark(session: nox.Session) -> None:
    """Measure something: nox -s benchmark -- container --help"""
    install(session)
    if "minimize" in session.posargs and session.venv_backend != "none":
        session.install("pysource-minimize==0.11.1")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, offline. `-- -m real` runs those that install real releases."""
    install(session, ".[tests]")
    if session.posargs:
        session.chdir(session.invoked_from)
    session.run("pytest", "--numprocesses=auto", *session.posargs)


@nox.session
def soak(session: nox.Session) -> None:
    """Kill a bisect at 200 random moments while its index misbehaves, and check every answer."""
    install(session, ".[tests]")
    session.run("pytest", "-m", "soak", "--capture=no", *session.posargs)


@nox.session
def browser(session: nox.Session) -> None:
    """Test the site in Chromium: the one on PATH, or else playwright's own."""
    install(session, ".[tests,browser]")
    session.run("pytest", "-m", "browser", *session.posargs)


@nox.session
def picture(session: nox.Session) -> None:
    """Remake docs/site.png from results/, in Chromium."""
    install(session, ".[browser]")
    session.run("python", "docs/picture.py")


@nox.session
def notebook(session: nox.Session) -> None:
    """Execute the notebook for Colab and Kaggle, on the CPU and on tiny wheels."""
    install(session, ".[tests,notebook]")
    session.run("pytest", "-m", "notebook", *session.posargs)


@nox.session
def slurm(session: nox.Session) -> None:
    """Test on a one-node cluster. It needs root, and Debian's slurm-wlm and munge."""
    install(session, ".[tests]")
    session.run("pytest", "-m", "slurm", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, types, the direction of imports, and the workflows."""
    install(session, ".[lint]")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy", "--strict")
    session.run("lint-imports")
    session.run("python", ".ci/actionlint.py", session.cache_dir / "actionlint")
