"""Find the machine's GPU, and tell which CUDA builds of torch can run on it."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from packaging.version import Version

from torch_repro._common.errors import InputError

KNOWN_CUDA = [
    "13.4", "13.2", "13.0", "12.9", "12.8", "12.6", "12.4", "12.1", "11.8", "11.7",
    "11.6", "11.5", "11.3", "11.1", "11.0", "10.2", "10.1", "10.0", "9.2", "9.0",
]  # fmt: skip
"""PyTorch has builds for these CUDA versions. A newer one is found through the default index."""

# A row holds a CUDA version, and the oldest capability and the newest major capability that PyTorch
# compiles for from then on. A binary also runs on higher minor capabilities of the same major.
_CAPABILITIES = (
    ("12.8", "7.5", 12),
    ("12.0", "5.0", 9),
    ("11.8", "3.7", 9),
    ("11.0", "3.7", 8),
    ("9.0", "3.5", 7),
    ("0", "3.0", 6),
)
_DRIVERS = {11: "450.80.02", 12: "525.60.13", 13: "580"}
_NUMBER = re.compile(r"\d+(\.\d+)+")
_COLUMNS = ("index", "uuid", "name", "driver_version", "compute_cap")


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str
    capability: str | None = None  # drivers may be too old to report it
    index: str = "0"
    uuid: str = field(default="", compare=False)  # it identifies the card, or its MIG slice

    @property
    def device_id(self) -> str:
        """Prefer the UUID, because Slurm numbers the first GPU of every job 0."""
        return self.uuid or self.index

    def __str__(self) -> str:
        return f"{self.name} (capability {self.capability or 'unknown'}, driver {self.driver})"

    def variants(self, release: Version) -> list[str]:
        """List the CUDA variants of a release that may work on this GPU, newest first."""
        return [variant_of(cuda) for cuda in KNOWN_CUDA if not self.incompatibility(cuda, release)]

    def incompatibility(self, cuda: str, release: Version) -> str | None:
        """Say why a build cannot work here.

        If this returns None, only running a kernel can tell.
        """
        version = Version(cuda)
        driver = _DRIVERS.get(min(version.major, max(_DRIVERS)))
        if driver and Version(self.driver) < Version(driver):
            return f"CUDA {cuda} is too new for driver {self.driver}: it needs {driver} or later"
        if self.capability is None:
            return None
        oldest, newest = next(row[1:] for row in _CAPABILITIES if version >= Version(row[0]))
        if oldest == "7.5" and version.major == 12 and release < Version("2.11"):
            oldest = "7.0"
        capability = Version(self.capability)
        gpu = f"the {self.name} (capability {self.capability})"
        if capability < Version(oldest):
            return f"CUDA {cuda} builds have dropped {gpu}"
        if capability.major > newest and version <= Version(KNOWN_CUDA[0]):
            return f"CUDA {cuda} builds are too old for {gpu}"
        return None


def read_gpu(nvidia_smi: Callable[[list[str]], str], visible: str | None = None) -> Gpu | None:
    """Find the first GPU that `visible`, a value of CUDA_VISIBLE_DEVICES, allows.

    `nvidia_smi` runs a command and returns its output.
    """
    wanted = None if visible is None else visible.partition(",")[0].strip()
    if wanted and wanted.startswith("MIG-"):
        card = read_gpu(nvidia_smi, _card_of(wanted, nvidia_smi(["nvidia-smi", "-L"])))
        return replace(card, uuid=wanted) if card else None
    for columns in (_COLUMNS, _COLUMNS[:-1]):  # an old driver refuses to be asked for compute_cap
        output = nvidia_smi(["nvidia-smi", f"--query-gpu={','.join(columns)}", "--format=csv"])
        for gpu in _gpus_in(output, columns):
            if wanted in (None, gpu.index) or (wanted and gpu.uuid.startswith(wanted)):
                return gpu
    return None


def _gpus_in(output: str, columns: tuple[str, ...]) -> Iterator[Gpu]:
    """Read nvidia-smi's CSV.

    New drivers add notices to headings and values, so columns are also matched by position.
    """
    lines = re.sub(r"\[.*?\]", "", output).splitlines() or [""]
    headings, *rows = csv.reader(lines, skipinitialspace=True)
    for values in rows:
        row = dict(zip(columns, values, strict=False)) | dict(zip(headings, values, strict=False))
        if driver := _NUMBER.match(row.get("driver_version", "")):
            reported = row.get("compute_cap", "")
            capability = reported if _NUMBER.fullmatch(reported) else None
            uuid = row["uuid"] if row["uuid"].startswith("GPU-") else ""
            yield Gpu(row["name"], driver[0], capability, row["index"], uuid)


def _card_of(mig_slice: str, listing: str) -> str:
    """Return the index of the card under which `nvidia-smi -L` lists a slice, or ""."""
    for index, lines in re.findall(r"^GPU (\d+):(.*(?:\n +.*)*)", listing, re.MULTILINE):
        if f"UUID: {mig_slice}" in lines:
            return str(index)
    return ""


def parse_cuda(text: str, origin: str) -> str:
    """Read "11.8" or "cu118"."""
    cuda = cuda_of(text) or text
    if re.fullmatch(r"\d\d?\.\d", cuda):
        return cuda
    raise InputError(f"{origin} is {text!r}, which is not a CUDA version.", "Write it like 11.8.")


def cuda_line(version_py: str) -> re.Match[str] | None:
    """Find the line of torch/version.py that gives the CUDA version.

    In a CPU build, the match's group is None.
    """
    return re.search(r"^cuda\b.*= *(?:None|['\"](\d+\.\d+))", version_py, re.MULTILINE)


def variant_of(cuda: str) -> str:
    return "cu" + cuda.replace(".", "")


def cuda_of(variant: str) -> str | None:
    match = re.fullmatch(r"cu(\d\d?)(\d)", variant)
    return f"{match[1]}.{match[2]}" if match else None
