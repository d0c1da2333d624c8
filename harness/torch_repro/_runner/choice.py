"""Choose the back end, and the GPU, that a command runs on."""

import os
import shutil
from pathlib import Path

from torch_repro._common.errors import InputError, ReproError, UnavailableError
from torch_repro._common.progress import Progress
from torch_repro._install.installer import Installer
from torch_repro._install.spec import Target
from torch_repro._runner.base import Backend
from torch_repro._runner.docker import DockerBackend
from torch_repro._runner.engine import Engine
from torch_repro._runner.local import ExistingBackend, VenvBackend, local_gpu
from torch_repro._script.header import EMULATED
from torch_repro._script.options import Options


def refuse_conflicts(options: Options) -> None:
    """Raise InputError for options that no back end can meet together."""
    if options.python is not None and (options.requirements or options.backend or options.cuda):
        cause = "--python uses an interpreter as it is, without --with, --backend or --cuda."
        raise InputError(cause, "Leave them out, or leave out --python.")
    if options.python is not None and options.python_version:
        cause = "--python names an interpreter, and --python-version asks for new environments."
        raise InputError(cause, "Choose one.")
    if options.device != EMULATED:
        return
    if options.cuda_as_cpu:
        raise InputError("--cuda-as-cpu leaves nothing for an emulated GPU.", "Choose one of them.")
    if options.python is not None:
        cause = "An emulated GPU needs an environment of its own, so it does not go with --python."
        raise InputError(cause, "Name the release with --torch.")
    if (platform := Target.this_machine().platform) != "linux-x86_64":
        cause = (
            f"An emulated GPU runs torch's CUDA builds for linux-x86_64, and this is {platform}."
        )
        raise InputError(cause, "Use such a machine, or try --cuda-as-cpu.")


def choose_backend(
    options: Options, installer: Installer | None, progress: Progress, wants_gpu: bool
) -> Backend:
    """Unless the options name one, take Docker if an engine offers a GPU, and otherwise venv.

    `installer` is None for --python.
    """
    backend: Backend
    refusal = ""
    if installer is None:
        backend = ExistingBackend(options.python or "", local_gpu() if wants_gpu else None)
    else:
        docker, refusal = _try_docker(options, installer, wants_gpu)
        backend = docker or VenvBackend(installer, local_gpu() if wants_gpu else None)
    if options.device == "cuda" and not backend.gpu:
        raise InputError(
            f"--device cuda needs an NVIDIA GPU, and none was found.{refusal}",
            "Use --device cpu, or see what `torch-repro doctor` says.",
        )
    if refusal or (installer and not options.backend):
        where = "Docker" if isinstance(backend, DockerBackend) else "plain environments"
        device = "an emulated GPU" if options.device == EMULATED else backend.gpu or "the CPU"
        progress.note_once(f"Using {where}, on {device}.{refusal}")
    return backend


def _try_docker(
    options: Options, installer: Installer, wants_gpu: bool
) -> tuple[DockerBackend | None, str]:
    """Returns the back end if it is named or has a GPU, and a sentence if it refused a GPU."""

    def connect(seconds: int) -> DockerBackend:
        try:
            return DockerBackend(installer, Engine(seconds), options.base_image)
        except UnavailableError as error:
            raise InputError(str(error), error.next_step) from None

    named = connect(seconds=20) if options.backend == "docker" else None
    if not wants_gpu or not (named or (not options.backend and _engine_may_have_gpu())):
        return named, ""
    try:
        docker = named or connect(seconds=5)
        docker.gpu = docker.find_gpu()
    except ReproError as error:
        return named, f" Docker offers no GPU: {error}"
    return docker if docker.gpu else named, ""


def _engine_may_have_gpu() -> bool:
    """It cannot if the engine must be this machine's, and this machine has no NVIDIA driver."""
    contexts = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    may_be_remote = "DOCKER_HOST" in os.environ or contexts.exists()
    return may_be_remote or bool(shutil.which("nvidia-smi")) or Path("/proc/driver/nvidia").exists()
