"""A job, the back ends that can run one, and the environments that they make."""

import os
import re
import shutil
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec
from packaging.version import Version

from torch_repro._common.errors import TooThinError, TransientError, UnavailableError
from torch_repro._common.files import Records
from torch_repro._common.threads import on_cancel
from torch_repro._install.keys import Fields
from torch_repro._install.spec import EnvSpec
from torch_repro._install.thin.stubs import STUB_TRACE
from torch_repro._runner import gpu
from torch_repro._runner.emulated import cross_checked
from torch_repro._runner.precompiled import may_time_itself
from torch_repro._runner.reply import read_reply
from torch_repro._runner.walls import Wall
from torch_repro._runner.watcher import Watcher
from torch_repro._script.cuda import Gpu
from torch_repro._script.header import About
from torch_repro._script.options import DeclaredInputs
from torch_repro._script.repro import Needs, Repro
from torch_repro._verdict.guards import code_of
from torch_repro._verdict.outcome import Limits, Outcome

INSIDE = Path(__file__).parent / "inside"
GRACE_SECONDS = 30
"""The supervisor itself may take this long past a job's limit."""
_IMPORT_SECONDS = 120
"""The imports that come before a warm run may take this long."""
_CHECK_LIMITS = Limits(seconds=300, memory=8_000_000_000)
_MOST_CHECKS = 10_000
"""A run records no more checks than this, so that their places fit in one variable."""
_TUNING = ("OMP_", "MKL_", "OPENBLAS_", "ATEN_CPU_CAPABILITY", "ONEDNN_", "DNNL_")
_NO_MPS = {
    "TORCH_REPRO_HIDE_MPS": "1",  # see inside/launch.py
    # A script that takes a Mac's GPU without asking gets no memory on it.
    "PYTORCH_MPS_HIGH_WATERMARK_RATIO": "1e-12",
    "PYTORCH_MPS_LOW_WATERMARK_RATIO": "0",
}

Request = dict[str, Any]
Supervise = Callable[[Request, Sequence[Path]], bytes]
"""It gives a supervisor a request and the files that it needs, and returns what it printed."""


@dataclass(frozen=True)
class Channel:
    """It leads to a program in an environment, which ends when its input closes."""

    connection: socket.socket  # the program's input
    receive: Callable[[], bytes]  # it gives more of the program's output, or nothing at the end
    adapt: Callable[[Request], Request] = dict  # a container has other paths

    def send(self, request: Request) -> None:
        self.connection.sendall(msgspec.json.encode(self.adapt(request)) + b"\n")


@dataclass(frozen=True)
class Job:
    repro: Repro
    spec: EnvSpec
    limits: Limits
    trial: int = 0
    keep: tuple[str, ...] = ()  # glob patterns in the working folder, for Outcome.files
    watcher: Watcher | None = None
    is_edited: bool = False  # `repro.source` runs, from a scratch folder, in place of the file
    writable: tuple[str, ...] = ()  # only this tool's own checks may write outside scratch


@dataclass(frozen=True)
class Environment:
    """One installed spec. Every back end runs the same supervisor, so their outcomes agree."""

    supervise: Supervise  # it starts inside/supervise.py, which runs one job
    attach: Callable[[Path, Request, Sequence[Path]], AbstractContextManager[Channel]]
    """It starts a program that serves requests like the given one. Its argument is INSIDE."""
    spec: EnvSpec
    imports: Sequence[str]  # the modules that must import before it may give a verdict
    variables: Mapping[str, str]
    folder: Path | None = None  # where the result of its smoke test is kept
    models: str = ""  # where runs that have the network keep the models that they download
    wall: Wall | None = None  # None where this system cannot confine a run
    readable: Sequence[str] = ()  # its packages lie here, if not under its Python's prefix
    import_folders: Sequence[str] = ()  # a report may list these, to find modules in them
    bytecode: str = ""  # the environment's folder, if byte-code may be kept there
    precompiled: str = ""  # the folder that precompiled.py describes, if there is one yet
    expected_setup: Mapping[str, str] = field(default_factory=dict)  # if its files tell all of it

    def smoke_test(self) -> dict[str, str]:
        """Check that torch works, and return the versions. A GPU is checked every time."""
        if self.spec.gpu or not self.folder:
            return self._run_smoke_test()
        passed = Records(self.folder, dict[str, str])
        setup = passed.get(self._proof)
        if not setup:
            setup = self._run_smoke_test()
            passed.put(self._proof, setup)
        return setup

    def may_run_untested(self, job: Job) -> bool:
        is_tested = self.folder and Records(self.folder, dict[str, str]).get(self._proof)
        is_confined = self.wall and not job.repro.declared.unconfined
        is_timed = job.watcher or may_time_itself(job.repro)  # the test adds some byte-code
        return bool(self.expected_setup and is_confined and not (is_tested or is_timed))

    def may_overlap(self, job: Job) -> bool:
        """Two runs of one script could clash over a port or a file, unless each has its own."""
        declared = job.repro.declared
        is_shared = declared.network or declared.unconfined or self.spec.gpu
        is_apart = self.wall in ("namespaces", "container") and not is_shared
        is_wanted = job.watcher and job.watcher.may_overlap and not may_time_itself(job.repro)
        return bool(is_apart and is_wanted)

    def run_untested(self, job: Job) -> Outcome:
        """The outcome has a `setup` only if the run showed all that the smoke test would."""
        return self._run_once(job, {"TORCH_REPRO_IMPORTS": " ".join(self.imports)})

    @contextmanager
    def warm(self, job: Job) -> Iterator["Environment"]:
        """Yield this environment with torch imported ahead. It runs one job's edits, one by one.

        Each run is a fork, which differs a little from a new process. Confirm its result in one.
        """
        request = self.request(job)
        with self.attach(INSIDE / "warm.py", request, job.repro.given_files) as channel:
            yield replace(self, supervise=converse(channel, request))

    def run(self, job: Job) -> Outcome:
        outcome = self._run_once(job)
        if not self.spec.emulated:
            return outcome

        def run_again(variables: Mapping[str, str], seconds: float) -> Outcome:
            limits = replace(job.limits, seconds=min(seconds, job.limits.seconds))
            return self._run_once(replace(job, limits=limits, keep=()), variables)

        return cross_checked(outcome, job.repro, run_again)

    def precompile(self, folder: Path) -> None:
        """Fill a folder as precompiled.py describes. It stays empty if that fails."""
        place = os.path.realpath(folder)
        with suppress(UnavailableError):
            if self._check("precompile.py", place, KEEP_IN=place).passed:
                return
        for unfinished in list(folder.iterdir()):  # half a header would fail every later compile
            shutil.rmtree(unfinished)

    def failed_gpu_checks(self) -> dict[str, Outcome]:
        """Check each CUDA library in a process of its own, since a broken one may abort."""
        checks = {name: self._check("gpu_check.py", CHECK_LIBRARY=name) for name in gpu.LIBRARIES}
        return {name: outcome for name, outcome in checks.items() if not outcome.passed}

    @property
    def _proof(self) -> str:
        return "-".join(["proof", *self.imports])

    def _run_once(self, job: Job, variables: Mapping[str, str] | None = None) -> Outcome:
        request = self.request(job)
        request["env"] |= variables or {}
        printed = self.supervise(request, job.repro.given_files)
        in_container = self.wall == "container"
        return read_reply(printed, job.repro, job.limits, in_container, self.expected_setup)

    def request(self, job: Job) -> Request:
        repro, declared = job.repro, job.repro.declared
        # The user has not read a reduced script, so it stays confined despite --unconfined.
        keeps_wall = not declared.unconfined or job.is_edited or self.wall == "container"
        may_borrow = (not job.watcher or job.watcher.may_borrow) and not may_time_itself(repro)
        models = self._models(repro)
        own = self._own_variables(models)
        if checks := code_of(repro.source).places:
            own["TORCH_REPRO_CHECKS"] = " ".join(checks[:_MOST_CHECKS])
        if repro.test:
            own["TORCH_REPRO_TEST"] = repro.test
        if repro.runs_test_alone:
            own["TORCH_REPRO_TEST_ALONE"] = "1"
        return {
            "script": str(repro.path),
            "source": repro.source if job.is_edited or repro.is_hidden_from_files else None,
            "beside": [str(f.relative_to(repro.path.parent)) for f in repro.given_files[1:]],
            "trial": job.trial,
            "arguments": repro.arguments,
            "command": repro.command,
            "watcher": job.watcher and job.watcher.request,
            "seconds": job.limits.seconds,
            "memory": job.limits.memory,
            "env": {**own, **self.variables, **declared.env},
            "keep": job.keep,
            "stub_trace": STUB_TRACE if self.spec.thin else None,
            "emulated": self.spec.emulated,
            "bytecode": self.bytecode,
            "precompiled": self.precompiled if may_borrow else None,
            # The rest says what the run may touch; see inside/supervisor/sandbox/access.py.
            "wall": self.wall if keeps_wall else None,
            "untrusted": repro.is_hidden_from_files,
            "data": {str(place): str(path) for place, path in declared.data.items()},
            "network": declared.network or declared.unconfined,
            "gpu": bool(self.spec.gpu),
            "models": models,
            "writable": job.writable,
            "import_folders": self.import_folders,
            "environment": [*self.readable, *([str(repro.path)] if repro.command else [])],
        }

    def _models(self, repro: Repro) -> str:
        """Reports get another folder of models, so that none can read or replace the user's."""
        if not (repro.declared.network and self.models):
            return ""
        return f"{self.models}/for-reports" if repro.is_hidden_from_files else self.models

    def _own_variables(self, models: str) -> dict[str, str]:
        env = {"PYTHONUNBUFFERED": "1"}  # so that a crash loses no output
        env["PYTHONDONTWRITEBYTECODE"] = "1"  # so that nothing is written beside the user's script
        if not self.spec.gpu:
            env["CUDA_VISIBLE_DEVICES"] = "0" if self.spec.emulated else ""
        if sys.platform == "darwin" and self.wall != "container":
            env |= _NO_MPS
        if self.folder and self.spec.torch.major < 2:
            # Its libraries may ask for an executable stack, which glibc 2.41 refuses.
            env["GLIBC_TUNABLES"] = "glibc.rtld.execstack=2"
        if models:
            env |= {"HF_HOME": f"{models}/huggingface", "TORCH_HOME": f"{models}/torch"}
        return env

    def _run_smoke_test(self) -> dict[str, str]:
        on_gpu = "real" if self.spec.gpu else "emulated" if self.spec.emulated else ""
        imports = " ".join(self.imports)
        outcome = self._check("smoke_test.py", CHECK_IMPORTS=imports, CHECK_GPU=on_gpu)
        if not outcome.passed:
            stages = re.findall(r"^if it ends here: (.*)", outcome.stdout, re.MULTILINE)
            stage = stages[-1] if stages else "torch does not import"
            if self.spec.thin:
                raise TooThinError(f"{stage}: {outcome.headline}")
            if self.spec.gpu and stage.endswith("GPU"):
                raise gpu.check_error(stage, outcome)
            raise UnavailableError(f"{stage}: {outcome.headline}")
        line = re.findall(r"^\{.*", outcome.stdout, re.MULTILINE)[-1]
        driver = {"driver": self.spec.gpu.driver} if self.spec.gpu else {}
        return msgspec.json.decode(line, type=dict[str, str]) | driver

    def _check(self, program: str, *writable: str, **env: str) -> Outcome:
        script = INSIDE / program
        if self.bytecode:
            writable += (f"{self.bytecode}/venv/lib",)
            env["KEEP_BYTECODE"] = "1"
        repro = Repro(script, About(), Needs(), "", files=(script,), declared=DeclaredInputs(env))
        return self._run_once(Job(repro, self.spec, _CHECK_LIMITS, writable=writable))


class Backend(Protocol):
    """`key_fields` and `open` raise UnavailableError for a spec that cannot be had here."""

    name: str
    gpu: Gpu | None  # None when runs use the CPU

    def spec(self, release: Version, needs: Needs, cuda: str | None) -> EnvSpec:
        """Make a spec with this back end's machine, and the builds that it prefers."""

    def key_fields(self, spec: EnvSpec) -> Fields | None:
        """Describe the environment for an outcome's key. None keeps outcomes out of the store."""

    def open(self, spec: EnvSpec) -> AbstractContextManager[Environment]:
        """Install the spec if need be, and keep it from eviction meanwhile."""


def tuning_variables() -> dict[str, str]:
    """Runs get the user's settings for numerical libraries, which some CPUs need to be right."""
    return {name: value for name, value in os.environ.items() if name.startswith(_TUNING)}


def converse(channel: Channel, first: Request) -> Supervise:
    """Talk to inside/warm.py, a line each way. This returns once it has imported torch."""
    connection = channel.connection

    def ask(request: Request, _: Sequence[Path] = ()) -> bytes:
        connection.settimeout(request["seconds"] + GRACE_SECONDS + _IMPORT_SECONDS)
        reply = b""
        with suppress(OSError), on_cancel(partial(connection.shutdown, socket.SHUT_RDWR)):
            channel.send(request)
            while not reply.endswith(b"\n") and (part := channel.receive()):
                reply += part
        if not reply.endswith(b"\n"):
            raise TransientError("The process that keeps torch imported stopped answering.")
        return reply

    ask(first)
    return ask
