"""Submit jobs to Slurm with submitit, and follow them with squeue, as sacct is often turned off."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from torch_repro._common.errors import InputError, ReproError
from torch_repro._common.text import last_line

_MINUTES = 60
_PATIENCE_SECONDS = 300
_OUR_OWN = ("array", "output", "error", "signal", "nodes", "ntasks", "wrap", "chdir", "clusters")
_SWITCHES = ("contiguous", "exclusive", "no-requeue", "oversubscribe", "requeue")
"""These options may be given without a value. sbatch's other switches would hide the job."""
_VARIABLES = {"array": "ARRAY_INX", "mem": "MEM_PER_NODE", "time": "TIMELIMIT"}
"""The options whose SBATCH_ variable is not their own name."""
_ALTERNATIVES = (
    {"mem", "mem_per_cpu", "mem_per_gpu"},
    {"gres", "gpus", "gpus_per_node", "gpus_per_task"},
    {"requeue", "no_requeue"},
)
"""Each set holds ways to ask for one thing, so that giving one of them displaces the others."""
_FILTERS = ("SQUEUE_", "SINFO_", "SCANCEL_")
"""Variables that start so could hide our jobs, or the GPUs, from those programs."""


class Slurm:
    def __init__(self, options: Iterable[str]) -> None:
        """`options` are sbatch's, as KEY=VALUE or KEY."""
        self._options = dict(map(_parse_option, options))
        for program in ("sbatch", "scancel", "sinfo", "squeue", "srun"):
            if not shutil.which(program):
                cause = f"--slurm needs {program}, which is not on PATH."
                raise InputError(cause, "Run this on a cluster's login node, or leave --slurm out.")
        if not find_spec("submitit"):
            raise InputError("--slurm needs submitit.", "Install it: pip install submitit")

    def has_gpu(self) -> bool:
        partition = self._setting("partition")
        where = [f"--partition={partition}"] if partition else []
        lines = _call("sinfo", "--noheader", "--format=%P %G", *where).stdout.splitlines()
        chosen = [line.split() for line in lines if partition or "*" in line]  # * is the default
        return self._asks_for_gpu or any("gpu" in resources for _, resources in chosen)

    def submit(
        self, tasks: Sequence[Callable[[], None]], logs: Path, at_once: int, on_gpu: bool
    ) -> list[str]:
        """Submit the tasks as one job array, and return their job IDs."""
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        executor = SlurmExecutor(logs)
        executor.update_parameters(
            job_name="torch-repro",
            time=_MINUTES,
            gres="gpu:1" if on_gpu and not self._asks_for_gpu else None,
            wckey=None,  # some clusters refuse submitit's own
            array_parallelism=at_once,
            stderr_to_stdout=True,
            additional_parameters=self._options,
        )
        try:
            with _without_variables(self._overruled_variables):
                return [job.job_id for job in executor.submit_array(list(tasks))]
        except (FailedJobError, FailedSubmissionError) as error:
            raise InputError(
                f"Slurm refused the job: {' '.join(str(error).split())}",
                "Check --slurm-option; `sinfo` lists the partitions.",
            ) from None

    def queue(self) -> dict[str, str]:
        """The state of each of the user's jobs that has not ended."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            done = _call("squeue", "--me", "--all", "--array", "--noheader", "--format=%i %T (%r)")
            if done.returncode == 0:
                rows = (line.partition(" ") for line in done.stdout.splitlines())
                return {job: state.removesuffix(" (None)") for job, _, state in rows}
            if time.monotonic() > deadline:
                step = "The jobs go on, and the same command collects them."
                raise ReproError(f"squeue does not answer: {last_line(done.stderr)}", step)
            time.sleep(10)

    def cancel(self, jobs: Collection[str]) -> None:
        if jobs:
            _call("scancel", *jobs)

    @property
    def _asks_for_gpu(self) -> bool:
        counts = ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task")
        return "gpu" in self._setting("gres") or any(map(self._setting, counts))

    @property
    def _overruled_variables(self) -> set[str]:
        """sbatch lets its variables override a script's options, which is where ours are."""
        names = {*self._options, *_OUR_OWN, "open_mode", "wait"}
        names = names.union(*(group for group in _ALTERNATIVES if group & names))
        return set(map(_variable_of, names))

    def _setting(self, option: str) -> str:
        """Return the value that sbatch will use for an option, or an empty string."""
        variable = _variable_of(option)
        inherited = "" if variable in self._overruled_variables else os.environ.get(variable, "")
        return str(self._options.get(option, inherited))


def _variable_of(option: str) -> str:
    return f"SBATCH_{_VARIABLES.get(option, option.upper())}"


@contextmanager
def _without_variables(names: Iterable[str]) -> Iterator[None]:
    """submitit gives sbatch this process's variables. Its clean_env would drop too many."""
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _parse_option(text: str) -> tuple[str, str | bool]:
    """Spell the key as submitit does, so that the option replaces submitit's default."""
    match = re.fullmatch(r"(?:--)?([a-z][a-z_-]+)(?:=(.+))?", text)
    if not match or not (match[2] or match[1] in _SWITCHES):
        raise InputError(f"--slurm-option is {text!r}.", "Write it like partition=gpu.")
    if match[1] in _OUR_OWN:
        raise InputError(f"--slurm-option cannot set {match[1]}.", "Leave it out.")
    return match[1].replace("-", "_"), match[2] or True


def _call(*command: str) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env
    )
