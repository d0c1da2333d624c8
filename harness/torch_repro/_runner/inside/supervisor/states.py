"""The state in which a run found a path. The tool compares it before it trusts a stored outcome."""

import os
import stat
import zlib

ABSENT, FOLDER, NAMES = "absent", "folder", "names"


def state_of(path: str, with_names: bool = False) -> str:
    """Give a text that changes with a file, or `with_names` with the names in a folder."""
    try:
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode):
            return f"{found.st_size} {found.st_mtime} {found.st_ctime}"
        if not with_names:
            return FOLDER
        names = sorted(set(os.listdir(path)) - {"__pycache__"})
        return f"{NAMES} {zlib.crc32(os.fsencode('/'.join(names)))}"
    except OSError:
        return ABSENT
