"""The tool's side of inside/supervise.py: the job that it is sent, and the reading of its reply."""

import os
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from packaging.version import Version

from harness.backends.commands import read_command
from harness.core.declared import DeclaredInputs
from harness.core.errors import TransientError, UnavailableError
from harness.core.outcome import HUNG_ON_EXIT, Ending, Limits, Outcome
from harness.core.repro import Repro
from harness.core.text import format_size, last_line
from harness.files import Records

INSIDE = Path(__file__).parent / "inside"
GRACE_SECONDS = 30
"""How long past a job's limit a transport waits for the supervisor itself."""
_PROOF_LIMITS = Limits(seconds=300, memory=8_000_000_000)
_TUNING = ("OMP_", "MKL_", "OPENBLAS_", "ATEN_CPU_CAPABILITY", "ONEDNN_", "DNNL_")


class Job(msgspec.Struct, frozen=True):
    script: str
    seconds: float
    memory: int
    env: dict[str, str]
    contained: bool = False
    """Whether the kernel enforces the memory limit too, so that its kills are ours."""
    command: tuple[str, ...] = ()
    """With one, `script` is a project's folder."""
    data: dict[str, str] = {}
    """Paths, by their places in the working folder."""
    network: bool = False
    python: str = ""
    """What runs the script, if not the supervisor's own Python."""


Transport = Callable[[Job, Sequence[Path]], bytes]
"""Has the supervisor in an environment do a job that needs some files; returns what it printed."""


def loader_variables(release: Version) -> dict[str, str]:
    """The libraries of torch 1.x may ask for an executable stack, which glibc 2.41 refuses."""
    return {"GLIBC_TUNABLES": "glibc.rtld.execstack=2"} if release.major < 2 else {}


def tuning_variables() -> dict[str, str]:
    """The user's settings for numerical libraries. Some CPUs compute wrongly without theirs."""
    return {name: value for name, value in os.environ.items() if name.startswith(_TUNING)}


@dataclass(frozen=True)
class _Raised:
    name: str
    message: str
    lines: list[int]
    in_script: bool
    cause: str


@dataclass(frozen=True)
class _Reply:
    stopped: str
    status: int
    exception: _Raised | None
    events: str
    tests: str | None
    stdout: str
    stderr: str
    seconds: float


@dataclass(frozen=True)
class Supervised:
    """An environment that is reached through a transport."""

    transport: Transport
    imports: Sequence[str]
    """The modules that must import in it."""
    variables: Mapping[str, str]
    contained: bool = False
    models: str = ""
    """The folder where runs that have the network keep the models that they download."""
    on_gpu: bool = False
    setup: dict[str, str] = field(default_factory=dict)

    def prove(self, on_gpu: bool) -> "Supervised":
        """The same environment, on a device where torch has just been seen to work."""
        variables = {"PROVE_IMPORTS": " ".join(self.imports), "PROVE_GPU": "1" * on_gpu}
        proved = replace(self, on_gpu=on_gpu)
        job = Job(str(INSIDE / "prove.py"), _PROOF_LIMITS.seconds, _PROOF_LIMITS.memory, variables)
        outcome = proved._send(job, [INSIDE / "prove.py"], DeclaredInputs())
        if not outcome.passed:
            stage = [
                "torch does not import",
                *re.findall(r"^if it ends here: (.*)", outcome.stdout, re.M),
            ]
            raise UnavailableError(f"{stage[-1]}: {outcome.headline}")
        line = next(line for line in reversed(outcome.stdout.splitlines()) if line.startswith("{"))
        return replace(proved, setup=msgspec.json.decode(line, type=dict[str, str]))

    def ready(self, folder: Path, on_gpu: bool) -> "Supervised":
        """Proved, with the proof kept in `folder`. A GPU can vanish, so it is proved each time."""
        if on_gpu:
            return self.prove(on_gpu=True)
        proofs, key = Records(folder, dict[str, str]), "-".join(["proof", *self.imports])
        if not (setup := proofs.get(key)):
            proofs.put(key, setup := self.prove(on_gpu=False).setup)
        return replace(self, setup=setup)

    def run(self, repro: Repro, limits: Limits) -> Outcome:
        declared = repro.declared
        shared = {"HF_HOME": f"{self.models}/huggingface", "TORCH_HOME": f"{self.models}/torch"}
        job = Job(
            str(repro.path),
            limits.seconds,
            limits.memory,
            {**(shared if declared.network and self.models else {}), **declared.env},
            command=repro.command,
            data={str(place): str(path) for place, path in declared.data.items()},
            network=declared.network,
        )
        outcome = self._send(job, repro.files, declared)
        if self.contained and not outcome.passed:
            for path, state in repro.outside_files().items():
                if (
                    state
                    and path in outcome.text
                    and not any(map(Path(path).is_relative_to, declared.data.values()))
                ):
                    raise UnavailableError(
                        f"{path} is not in the container.",
                        "Pass it with --data.",
                    )
        statements = (
            outcome.statements if repro.command else map(repro.statement_at, outcome.statements)
        )
        return replace(outcome, statements=tuple(dict.fromkeys(statements)), setup=self.setup)

    def _send(self, job: Job, files: Sequence[Path], declared: DeclaredInputs) -> Outcome:
        env = {
            "PYTHONUNBUFFERED": "1",  # so that a crash loses no output
            "PYTHONDONTWRITEBYTECODE": "1",  # nothing is written beside the user's script
            **({} if self.on_gpu else {"CUDA_VISIBLE_DEVICES": ""}),
            **self.variables,
            **job.env,
        }
        printed = self.transport(
            msgspec.structs.replace(job, env=env, contained=self.contained), files
        )
        try:
            reply = msgspec.json.decode(printed.strip().rpartition(b"\n")[2], type=_Reply)
        except msgspec.DecodeError:
            raise _lost(declared.redact(printed.decode(errors="replace"))) from None
        reply = replace(
            reply, stdout=declared.redact(reply.stdout), stderr=declared.redact(reply.stderr)
        )
        outcome = _outcome(reply, Limits(job.seconds, job.memory))
        return _redacted(
            read_command(outcome, reply.events, reply.tests) if job.command else outcome, declared
        )


def _redacted(outcome: Outcome, declared: DeclaredInputs) -> Outcome:
    hide = declared.redact
    tests = {hide(name): _redacted(own, declared) for name, own in outcome.tests.items()}
    return replace(outcome, message=hide(outcome.message), cause=hide(outcome.cause), tests=tests)


def _lost(output: str) -> UnavailableError:
    said = last_line(output)[:300]
    return TransientError(f"The run ended without a report: {said or 'it was killed'}")


def _outcome(reply: _Reply, limits: Limits) -> Outcome:
    outcome = Outcome(
        Ending.EXITED,
        status=reply.status,
        stdout=reply.stdout,
        stderr=reply.stderr,
        seconds=reply.seconds,
        day=datetime.now(UTC).date().isoformat(),
    )
    if reply.stopped == "not_launched":
        raise _lost(reply.stderr)
    if reply.stopped == "killed_for_memory":  # it says more of the machine than of the script
        raise TransientError("The machine ran out of memory, and the kernel killed the script.")
    if reply.stopped == Ending.TIMED_OUT:
        message = f"stopped at the time limit of {limits.seconds:g} s"
        step = "If the script needs longer, raise --timeout."
        return replace(outcome, ending=Ending.TIMED_OUT, message=message, next_step=step)
    if reply.stopped == "hung_on_exit":
        return replace(outcome, ending=Ending.TIMED_OUT, message=HUNG_ON_EXIT)
    if reply.stopped == Ending.OUT_OF_MEMORY:
        message = f"stopped at the memory limit of {format_size(limits.memory)}"
        step = "If the script needs more memory, raise --memory."
        return replace(outcome, ending=Ending.OUT_OF_MEMORY, message=message, next_step=step)
    if (raised := reply.exception) and reply.status:
        outcome = replace(outcome, name=raised.name, message=raised.message, cause=raised.cause)
        return replace(
            outcome,
            ending=Ending.RAISED,
            statements=tuple(raised.lines),
            in_script=raised.in_script,
        )
    if reply.status < 0:
        names = {int(known): known.name for known in signal.Signals}
        name = names.get(-reply.status, f"signal {-reply.status}")
        return replace(outcome, ending=Ending.SIGNALLED, name=name)
    return outcome
