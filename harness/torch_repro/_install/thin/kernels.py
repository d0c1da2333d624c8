"""Leave the GPU's machine code out of a library as it is written.

That is most of a CUDA build, and an emulated GPU never reads it. It lies in "fat binaries", each
of which starts with its size, so the file can get a hole in place of each one.
"""

import os
import re
from typing import BinaryIO

# A magic number, a version and the header's size; the size of what follows; and the start of that,
# which says that it is PTX or machine code.
_FAT_BINARY = re.compile(rb"\x50\xed\x55\xba\x01\0\x10\0(.{4})\0{4}(?=[\x01\x02]\0\x01\x01)", re.S)


class WithoutKernels:
    """Writes to a file. A header that is split between two writes only costs its space."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._to_skip = 0

    def write(self, data: bytes | memoryview) -> None:
        start = 0
        while start < len(data):
            if self._to_skip:
                end = min(len(data), start + self._to_skip)
                self._to_skip -= end - start
                self._file.seek(end - start, os.SEEK_CUR)
            else:
                header = _FAT_BINARY.search(data, start)
                end = header.end() if header else len(data)
                self._to_skip = int.from_bytes(header[1], "little") if header else 0
                self._file.write(data[start:end])
            start = end
