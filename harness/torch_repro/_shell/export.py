"""`export`: write a release's environment down, as exact pins or as a Dockerfile.

Only PyTorch's public index is ever named. The address of the user's own may be a secret.
"""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Unpack, get_args
from urllib.parse import quote

from packaging.version import Version

from torch_repro._answer.keywords import AnyPath, Keywords
from torch_repro._common.errors import (
    InputError,
    ReproError,
    UnavailableError,
    explaining_disk_errors,
)
from torch_repro._common.progress import Progress
from torch_repro._install.resolver import Resolution
from torch_repro._install.sources import PYTORCH_INDEX
from torch_repro._install.spec import EnvSpec, File, Target
from torch_repro._intake.opening import open_repro
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import Repro
from torch_repro._shell.answer import Export, Format
from torch_repro._shell.opening import checked, runner_for, with_something_to_open

_IMAGE_NAME = re.compile(r"\w[\w./:-]*(@sha256:[0-9a-f]+)?", re.ASCII)
_DOCKERFILE = """\
#   docker build -t {tag} - < Dockerfile
#   docker run --rm -it {gpus}-v "$PWD:/work" {tag}
ARG BASE_IMAGE={base}
FROM ${{BASE_IMAGE}} AS base
RUN python{python} -c "import ensurepip" || (apt-get update \\
    && DEBIAN_FRONTEND=noninteractive apt-get install -y python{python}-venv python{python}-dev g++)

# For another index, add --build-arg PIP_INDEX_URL=URL. The image keeps nothing of this stage's.
FROM base AS packages
ARG PIP_INDEX_URL
RUN python{python} -m venv /opt/torch && /opt/torch/bin/pip install --no-cache-dir --no-deps \\
{packages}

FROM base
COPY --from=packages /opt/torch /opt/torch
ENV PATH=/opt/torch/bin:$PATH{variables}
WORKDIR /work
CMD ["bash"]
"""


def export(
    path: AnyPath | None,
    torch: str,
    *,
    format: Format = "requirements",
    base_image: str | None = None,
    **options: Unpack[Keywords],
) -> Export:
    """Give the pins of one release, with the packages of a script, a project's folder, or None."""
    if format not in get_args(Format):
        raise InputError(f"format is {format!r}.", "Give requirements or dockerfile.")
    given, progress = checked(path, torch, options, base_image=base_image), Progress()
    with (
        explaining_disk_errors(),
        with_something_to_open(given, options.get("command", ())) as complete,
        open_repro(complete, progress) as intake,
    ):
        return export_repro(intake.repro, complete, progress, format)


def export_repro(repro: Repro, options: Options, progress: Progress, format: Format) -> Export:
    base = options.base_image or os.environ.get("TORCH_REPRO_BASE_IMAGE")
    if base and format == "dockerfile" and not _IMAGE_NAME.fullmatch(base):
        raise InputError("The base image's name is not valid.", "Write it like ubuntu:24.04.")
    with Session(options, progress, repro.about.devices) as session:
        spec = runner_for(session, repro).spec
        if format == "dockerfile" and not spec.target.platform.startswith("linux"):
            machine = spec.target.machine.replace("arm64", "aarch64")
            spec = replace(spec, target=Target.linux(machine, Version("2.28")))
        try:
            with progress.task(f"torch {spec.torch}"):
                resolution = session.installer.resolver.resolve(spec)
        except UnavailableError as error:
            raise ReproError(
                f"torch {spec.torch} has no pins here: {error}", error.next_step
            ) from None
        notes = list(_notes(session, repro, spec))
    python, platform = f"3.{resolution.python}", spec.target.platform
    summary = (
        f"torch {resolution.torch.version} and its packages, for Python {python} on {platform}."
    )
    lines = list(_requirements(resolution, options.channel))
    body = (
        _dockerfile(spec, python, base, lines)
        if format == "dockerfile"
        else "\n".join(lines) + "\n"
    )
    return Export(
        summary=summary,
        format=format,
        text="".join(f"# {comment}\n" for comment in [summary, *notes]) + body,
        torch=str(spec.torch),
        python=python,
        platform=platform,
        pins={file.project: str(file.version) for file in _by_name(resolution)},
        notes=notes,
    )


def _by_name(resolution: Resolution) -> list[File]:
    return sorted(resolution.files, key=lambda file: file.project)


def _requirements(resolution: Resolution, channel: str | None) -> Iterator[str]:
    """An old wheel's variant is known only by its folder, so such a wheel is named by its URL."""
    torch = resolution.torch
    root = f"{PYTORCH_INDEX}/{channel}" if channel else PYTORCH_INDEX
    if re.fullmatch(r"cpu|xpu|cu\d+|rocm[\d.]+", torch.variant) and not torch.folder:
        yield f"--extra-index-url={root}/{torch.variant}"
    for file in _by_name(resolution):
        if file.folder:
            yield f"{file.project} @ {root}/{file.folder}/{quote(file.filename)}"
        else:
            yield f"{file.project}=={file.version}"


def _dockerfile(spec: EnvSpec, python: str, base: str | None, requirements: list[str]) -> str:
    # Its libraries may ask for an executable stack, which glibc 2.41 refuses.
    variables = " GLIBC_TUNABLES=glibc.rtld.execstack=2" if spec.torch.major < 2 else ""
    return _DOCKERFILE.format(
        tag=f"torch:{spec.torch}",
        gpus="--gpus all " if spec.gpu else "",
        base=base or f"python:{python}",
        python=python,
        packages=" \\\n".join(f"    {shlex.quote(line)}" for line in requirements),
        variables=variables,
    )


def _notes(session: Session, repro: Repro, spec: EnvSpec) -> Iterator[str]:
    if spec.emulated:
        yield "This is the CUDA build. The emulated GPU is not part of it."
    if repro.command:
        yield "The project itself is left out. Add it with: pip install --no-deps ."
    for name in spec.needs.extras:
        extra = session.installer.pins.extra(name)
        version = f"commit {extra.commit}" if extra.commit and not extra.path else "your checkout"
        yield f"{name} is left out, since no index has it. Copy its package from {version}."
