"""Files for the engine, as a tar that is made while it is sent: a build's context is gigabytes."""

import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

Member = tuple[str, Path | bytes]


def tree(name: str, folder: Path) -> Iterator[Member]:
    yield name, folder
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from tree(f"{name}/{path.name}", path)
        else:
            yield f"{name}/{path.name}", path


def tar(members: Iterable[Member], *, writable: bool = False) -> Iterator[bytes]:
    """Owners and modes are made alike, so that a container's user can read everything."""
    for name, source in members:
        info = tarfile.TarInfo(name)
        info.mode = 0o777 if writable else 0o755
        if isinstance(source, bytes):
            info.size = len(source)
            yield info.tobuf() + source + _padding(info.size)
            continue
        status = source.lstat()
        info.mtime = int(status.st_mtime)  # bytecode is checked against it
        if stat.S_ISLNK(status.st_mode):
            info.type, info.linkname = tarfile.SYMTYPE, os.readlink(source)
        elif stat.S_ISDIR(status.st_mode):
            info.type = tarfile.DIRTYPE
        else:
            info.size = status.st_size
        yield info.tobuf()
        if info.size:
            with source.open("rb") as stream:
                while chunk := stream.read(1 << 20):
                    yield chunk
            if padding := _padding(info.size):
                yield padding
    yield bytes(2 * tarfile.BLOCKSIZE)


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
