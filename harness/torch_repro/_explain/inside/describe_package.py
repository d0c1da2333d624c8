"""Write an installed package's top-level modules and links to package.json, without importing it.

Usage: python describe_package.py opt-einsum
"""

from __future__ import annotations

import csv
import json
import re
import sys
from email import message_from_string
from pathlib import Path


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def main(package: str) -> None:
    """Python 3.7 has no importlib.metadata."""
    folders = [folder for place in sys.path[1:] for folder in Path(place).glob("*.dist-info")]
    folder = next(f for f in folders if normalised(f.name.split("-")[0]) == normalised(package))
    record = csv.reader((folder / "RECORD").read_text("utf-8").splitlines())
    tops = {Path(Path(row[0]).parts[0]).stem for row in record if row and row[0].endswith(".py")}
    metadata = message_from_string((folder / "METADATA").read_text("utf-8", "replace"))
    links = [line.partition(",")[::2] for line in metadata.get_all("Project-URL", [])]
    links += [(key, metadata[key]) for key in ("Home-page", "Download-URL") if key in metadata]
    found = {
        "modules": sorted(filter(str.isidentifier, tops)),
        "links": [(label.strip(), url.strip()) for label, url in links],
    }
    Path("package.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
