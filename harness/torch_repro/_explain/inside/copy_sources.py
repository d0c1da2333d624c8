"""Copy installed files into sources.zip, without importing their packages.

Usage: python copy_sources.py torch/nn/init.py ...
"""

from __future__ import annotations

import os
import sys
import zipfile


def main(files: list[str]) -> None:
    with zipfile.ZipFile("sources.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            places = [os.path.join(folder, file) for folder in sys.path[1:]]
            for place in filter(os.path.isfile, places):
                with open(place, "rb") as source:
                    archive.writestr(file, source.read())
                break


if __name__ == "__main__":
    main(sys.argv[1:])
