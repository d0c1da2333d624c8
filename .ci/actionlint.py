"""Run conda-forge's actionlint, from the folder given; install it there first if need be."""

import subprocess
import sys
import tempfile
from pathlib import Path

from torch_repro._common.progress import Progress
from torch_repro._install.cache import Cache
from torch_repro._install.installer import Installer

prefix = Path(sys.argv[1]).absolute()
if not (prefix / "bin/actionlint").exists():
    with tempfile.TemporaryDirectory() as scratch:
        installer = Installer(Cache(Path(scratch), cap=0), Progress())
        installer.toolchains.install_conda(["actionlint"], prefix)
sys.exit(subprocess.call([prefix / "bin/actionlint"]))
