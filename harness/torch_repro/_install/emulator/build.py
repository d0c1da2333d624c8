"""The emulator for one environment: its library, and what makes torch load that one."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from torch_repro._common.errors import ReproError, TransientError, UnavailableError
from torch_repro._common.files import fingerprint
from torch_repro._common.text import last_line
from torch_repro._install.emulator import calls
from torch_repro._install.programs import run_program
from torch_repro._install.spec import Target
from torch_repro._install.thin.elf import Kind, Library, LibraryWriter, Symbol
from torch_repro._install.thin.selection import is_nvidia_library
from torch_repro._install.thin.stubs import libraries_in, missing_parts
from torch_repro._install.toolchains import Toolchains
from torch_repro._script.cuda import cuda_line

_HERE = Path(__file__).parent
_MODULE = "_torch_repro_emulator"
_DRIVER = "libcuda.so.1"
"""The emulator has the driver's name, so that whatever opens the driver gets the emulator."""
_MANAGEMENT = "libnvidia-ml.so.1"
"""It comes with the driver, and torch opens it by name."""
_API = re.compile(
    r"(?!__cuda(RegisterLinkedBinary|UnregisterBinaryUtil))"  # nvcc writes these into torch's code
    r"(__cuda|cu(da|blas|dnn|fft|rand|solver|sparse|pti)?|nccl|nvml|nvrtc)[A-Z][A-Za-z\d_]*"
)
_FLAGS = ("-shared", "-fPIC", "-O1", "-nostdlib", "-fno-stack-protector", "-U_FORTIFY_SOURCE")
"""With no link to this machine's C library, the result also loads in an image with an older one."""


@cache
def revision() -> str:
    """Part of the key of whatever the emulator had a hand in."""
    sources = sorted(path for path in _HERE.iterdir() if path.suffix in (".c", ".h", ".py"))
    return fingerprint(*(path.read_bytes() for path in sources))


@contextmanager
def c_compiler(toolchains: Toolchains) -> Iterator[Path]:
    """This machine's, if it works. Otherwise one is fetched."""
    own = shutil.which(os.environ.get("CC") or "cc") or shutil.which("gcc")
    probe = [*_FLAGS, "-o", os.devnull, "-xc", "-"]
    if own and not run_program([own, *probe], "#include <stdlib.h>", os.environ).returncode:
        yield Path(own)
        return
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(toolchains.compiler(Target.this_machine()))
        except TransientError as error:
            raise ReproError(
                f"The emulated GPU needs a C compiler, and none could be found or fetched: {error}",
                "Install gcc, or set TORCH_REPRO_CONDA_CHANNEL to a mirror of conda-forge.",
            ) from None
        yield folder / "conda/bin/gcc"


def write_emulator(compiler: Path, packages: Collection[Path], overlay: Path) -> None:
    """Each package's folder, and the overlay, is laid out like site-packages."""
    torch = next(folder for folder in packages if (folder / "torch/version.py").exists())
    libraries = [library for package in packages for library in libraries_in(package)]
    # torchvision brings a copy of the runtime, which only some of its libraries can find.
    libraries = [own for own in libraries if not any(map(is_nvidia_library, own.names))]
    missing, symbols = missing_parts(libraries, is_nvidia_library)
    linked_in = {
        str(library.path.relative_to(torch)): copies
        for library in libraries
        if library.path.is_relative_to(torch) and (copies := library.functions(_API))
    }
    functions = _called_functions(libraries)
    functions |= {name for found in linked_in.values() for name, _ in found}
    functions |= {symbol.name for symbol in symbols if symbol.kind != Kind.DATA}
    variables = {symbol.name for symbol in symbols if symbol.kind == Kind.DATA}

    folder = overlay / "torch/lib"  # on the RPATH of each of torch's libraries
    folder.mkdir(parents=True, exist_ok=True)
    _compile(compiler, _cuda_version(torch), functions, variables, folder / _DRIVER)
    for name in [*missing, _MANAGEMENT]:
        versions = {symbol.version for symbol in symbols if symbol.library == name}
        (folder / name).write_bytes(_empty_library(name, missing, versions))
    shutil.copy(_HERE / "start.py", overlay / f"{_MODULE}.py")
    (overlay / f"{_MODULE}.json").write_text(json.dumps(linked_in))
    (overlay / f"{_MODULE}.pth").write_text(f"import {_MODULE}\n")


def _called_functions(libraries: Collection[Library]) -> set[str]:
    """NVIDIA's functions that the libraries import. libc10_cuda also looks some up by name."""
    names = {symbol.name for library in libraries for symbol in library.imports()}
    for library in libraries:
        if "libc10_cuda.so" in library.names:
            names.update(library.path.read_text("latin-1").split("\0"))
    return set(filter(_API.fullmatch, names))


def _cuda_version(torch: Path) -> int:
    told = cuda_line((torch / "torch/version.py").read_text())
    if not (told and told[1]):
        raise UnavailableError("The build on offer is for the CPU.")
    major, minor = map(int, told[1].split("."))
    return 1000 * major + 10 * minor


def _compile(
    compiler: Path, cuda: int, functions: set[str], variables: set[str], library: Path
) -> None:
    sources = sorted(_HERE.glob("*.c"))
    code = "".join(source.read_text() for source in sources)
    written_out = re.findall(r"^\w[\w *]*?(\w+)\(", code, re.MULTILINE)
    rest = [calls.PREAMBLE, *map(calls.definition, sorted(functions.difference(written_out)))]
    rest += [f"char {name}[4096];\n" for name in sorted(variables)]
    options = [*_FLAGS, f"-DCUDA={cuda}", f"-I{_HERE}", f"-Wl,-soname,{_DRIVER},-Bsymbolic"]
    command: list[str | Path] = [compiler, *options, "-o", library, *sources, "-xc", "-"]
    done = run_program(command, "".join(rest), os.environ)
    if done.returncode:
        errors = (line for line in done.stderr.splitlines() if "error" in line)
        reason = next(errors, last_line(done.stderr))
        cause = f"{compiler} could not build the emulated GPU: {reason}"
        raise ReproError(cause, "Name another compiler in CC.")


def _empty_library(name: str, others: Collection[str], versions: Collection[str]) -> bytes:
    """The loader insists on a library's name and versions. Its functions are the emulator's."""
    writer = LibraryWriter(name, [_DRIVER, *(other for other in others if other != name)])
    nothing = writer.add(bytes(8))
    writer.start_code()
    return writer.finish({Symbol(version, Kind.DATA, version): nothing for version in versions})
