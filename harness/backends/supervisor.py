"""The tool's side of inside/supervise.py: the job that it is sent, and the reading of its reply."""

import base64
import os
import signal
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files

import msgspec

from harness.core.errors import UnavailableError
from harness.core.header import Device
from harness.core.outcome import Ending, Limits, Outcome
from harness.core.repro import Repro
from harness.core.sizes import format_size

Transport = Callable[[bytes, Limits], bytes]
"""Starts the supervisor in an environment, sends it a job, and returns what it printed."""

GRACE_SECONDS = 30
"""How long past a job's limit a transport waits for the supervisor itself."""
_PROOF_LIMITS = Limits(seconds=300, memory=8_000_000_000)
_TUNING = ("OMP_", "MKL_", "OPENBLAS_", "ATEN_CPU_CAPABILITY", "ONEDNN_", "DNNL_")


def inside(name: str) -> bytes:
    return (files("harness.backends.inside") / f"{name}.py").read_bytes()


def supervisor_arguments() -> list[str]:
    return ["-I", "-S", "-c", inside("supervise").decode()]


def tuning_variables() -> dict[str, str]:
    """The user's settings for numerical libraries. Some CPUs compute wrongly without theirs."""
    return {name: value for name, value in os.environ.items() if name.startswith(_TUNING)}


@dataclass(frozen=True)
class _Raised:
    name: str
    message: str
    lines: list[int]


@dataclass(frozen=True)
class _Reply:
    stopped: str
    status: int
    exception: _Raised | None
    stdout: str
    stderr: str
    seconds: float


@dataclass(frozen=True)
class Supervised:
    """An environment that is reached through a transport."""

    transport: Transport
    device: Device
    variables: Mapping[str, str]
    setup: Mapping[str, str] | None = None

    def prove(self, imports: Iterable[str], *, compile_modules: bool = False) -> "Supervised":
        """The same environment with its versions known. Raises unless torch works in it."""
        variables = {"PROVE_IMPORTS": " ".join(imports), "PROVE_DEVICE": self.device}
        if compile_modules:
            variables["PYTHONDONTWRITEBYTECODE"] = ""
        outcome = self._send("prove.py", {"prove.py": inside("prove")}, _PROOF_LIMITS, variables)
        if not outcome.passed:
            what = "does not import" if self.device == "cpu" else "does not work on this GPU"
            raise UnavailableError(f"torch {what}: {outcome.headline}")
        line = next(line for line in reversed(outcome.stdout.splitlines()) if line.startswith("{"))
        return replace(self, setup=msgspec.json.decode(line, type=dict[str, str]))

    def run(self, repro: Repro, limits: Limits) -> Outcome:
        outcome = self._send(str(repro.path), {}, limits, {})
        statements = tuple(dict.fromkeys(map(repro.statement_at, outcome.statements)))
        return replace(outcome, statements=statements, setup=dict(self.setup or {}))

    def _send(
        self, script: str, sent: dict[str, bytes], limits: Limits, variables: dict[str, str]
    ) -> Outcome:
        sent = {"launch.py": inside("launch"), **sent}
        job = {
            "script": script,
            "files": {name: base64.b64encode(content).decode() for name, content in sent.items()},
            "seconds": limits.seconds,
            "memory": limits.memory,
            "env": {
                "LANG": "C.UTF-8",
                "PYTHONUNBUFFERED": "1",  # so that a crash loses no output
                "PYTHONDONTWRITEBYTECODE": "1",  # nothing is written beside the user's script
                **({"CUDA_VISIBLE_DEVICES": ""} if self.device == "cpu" else {}),
                **self.variables,
                **variables,
            },
        }
        printed = self.transport(msgspec.json.encode(job) + b"\n", limits)
        try:
            reply = msgspec.json.decode(printed.strip().rpartition(b"\n")[2], type=_Reply)
        except msgspec.DecodeError:
            raise _lost(printed.decode(errors="replace")) from None
        return _outcome(reply, limits)


def _lost(output: str) -> UnavailableError:
    last_line = output.strip().rpartition("\n")[2][:300]
    return UnavailableError(f"The run ended without a report: {last_line or 'it was killed'}")


def _outcome(reply: _Reply, limits: Limits) -> Outcome:
    outcome = Outcome(
        Ending.EXITED,
        status=reply.status,
        stdout=reply.stdout,
        stderr=reply.stderr,
        seconds=reply.seconds,
    )
    if reply.stopped == "not_launched":
        raise _lost(reply.stderr)
    if reply.stopped == "killed_for_memory":  # it says more of the machine than of the script
        raise UnavailableError("The machine ran out of memory, and the kernel killed the script.")
    if reply.stopped == Ending.TIMED_OUT:
        message = f"stopped at the time limit of {limits.seconds:g} s"
        step = "If the script needs longer, raise --timeout."
        return replace(outcome, ending=Ending.TIMED_OUT, message=message, next_step=step)
    if reply.stopped == Ending.OUT_OF_MEMORY:
        message = f"stopped at the memory limit of {format_size(limits.memory)}"
        step = "If the script needs more memory, raise --memory."
        return replace(outcome, ending=Ending.OUT_OF_MEMORY, message=message, next_step=step)
    if (raised := reply.exception) and reply.status:
        outcome = replace(outcome, name=raised.name, message=raised.message)
        return replace(outcome, ending=Ending.RAISED, statements=tuple(raised.lines))
    if reply.status < 0:
        names = {int(known): known.name for known in signal.Signals}
        name = names.get(-reply.status, f"signal {-reply.status}")
        return replace(outcome, ending=Ending.SIGNALLED, name=name)
    return outcome
