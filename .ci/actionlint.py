"""Run conda-forge's actionlint, from the folder given; install it there first if need be."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness.packages.conda import install_from_conda_forge
from harness.packages.sources import read_sources

prefix = Path(sys.argv[1]).absolute()
if not (prefix / "bin/actionlint").exists():
    with tempfile.TemporaryDirectory() as scratch:
        install_from_conda_forge(read_sources(), ["actionlint"], prefix, Path(scratch))
sys.exit(subprocess.call([prefix / "bin/actionlint"]))
