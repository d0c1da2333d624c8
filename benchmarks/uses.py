import json
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from packaging.version import Version
from typer import Argument, Option
from uv import find_uv_bin

from torch_repro._common.progress import Progress
from torch_repro._run.run import run_repro
from torch_repro._script.options import Options
from torch_repro._script.repro import load_repro
from torch_repro._uses.losses import Loss, lost_uses
from torch_repro._uses.sources import python_files

LIBRARIES = [
    "kornia==0.5.11",
    "monai==0.8.0",
    "pytorch-lightning==1.5.10",
    "timm==0.4.12",
    "transformers==4.12.5",
    "allennlp==2.8.0",
    "botorch==0.5.1",
    "catalyst==21.10",
    "espnet==0.10.4",
    "pytorch-ignite==0.4.6",
]
# One environment serves all libraries. A statement that needs any other package fails on both
# releases, and the statements after it still run.
_PACKAGES = (
    "torchvision",
    "filelock",
    "fsspec",
    "packaging",
    "pyyaml",
    "regex",
    "requests",
    "setuptools<80",
    "tqdm",
)
_THIN_AT_MOST = 800_000_000
_PROBE = Path(__file__).with_name("uses_probe.py")


def uses(
    folder: Annotated[Path, Argument(help="The libraries are installed here.")],
    libraries: Annotated[list[str] | None, Argument(help="Pins, in place of the ten.")] = None,
    old: str = "1.8.0",
    new: str = "2.16.0",
    run: Annotated[bool, Option(help="Check the findings on the real releases.")] = True,
) -> None:
    """Read old libraries for what a release has lost, and check that by real runs."""
    total: Counter[str] = Counter()
    for pin in libraries or LIBRARIES:
        root = _installed(pin, folder.resolve())
        started = time.process_time()
        scan = lost_uses(root, python_files(root), Version(old), Version(new))
        print(f"{pin}: {scan.lines} lines in {time.process_time() - started:.1f} s of CPU")
        tally = Counter(lines=scan.lines, unread=len(scan.unread), findings=len(scan.losses))
        if run:
            tally.update(_check(root, scan.losses, Version(old), Version(new)))
        else:
            for loss in scan.losses:
                print(f"  {_place(loss)} {loss.name}")
        print(f"  {dict(tally)}", flush=True)
        total.update(tally)
    print(dict(total))


def _installed(pin: str, folder: Path) -> Path:
    if not (root := folder / pin).exists():
        flags = ["--quiet", "--no-deps", "--no-build", f"--python={sys.executable}"]
        subprocess.run(
            [find_uv_bin(), "pip", "install", *flags, f"--target={root}", pin], check=True
        )
    return root


def _check(root: Path, losses: list[Loss], old: Version, new: Version) -> Counter[str]:
    before, after = (_observe(root, losses, release) for release in (old, new))
    tally: Counter[str] = Counter()
    for loss in losses:
        errors = before["findings"][loss.name], after["findings"][loss.name]
        verdict = "confirmed" if errors[1] and not errors[0] else "UNCONFIRMED"
        tally[verdict] += 1
        print(f"  {verdict}: {_place(loss)} {loss.name}: {errors[0]} -> {errors[1][:80]}")
    found = {f"{x.file}:{line}" for x in losses for line in range(x.line, x.last_line + 1)}
    # Whether a failure is due to a removal, or a statement is guarded, is left to the reader.
    for kind, label in (("failures", "module fails"), ("imports", "import statement fails")):
        for place, error in after[kind].items():
            if error and not before[kind].get(place):
                verdict = f"{label}, {'found' if place in found else 'NOT FOUND'}"
                tally[verdict] += 1
                print(f"  {verdict}: {place}: {error[:150]}")
    return tally


def _observe(root: Path, losses: list[Loss], release: Version) -> dict[str, dict[str, str]]:
    names = sorted({(loss.name, "only raises" in loss.message) for loss in losses})
    options = Options(torch=release, device="cpu", jobs=1, max_download=_THIN_AT_MOST)
    repro = replace(load_repro(_PROBE, _PACKAGES), arguments=(str(root), json.dumps(names)))
    outcome = run_repro(repro, options, Progress(), keep_files=True).outcome
    assert "seen.json" in outcome.files, f"{release}: {outcome.headline}\n{outcome.stderr}"
    seen: dict[str, dict[str, str]] = json.loads(outcome.files["seen.json"])
    return seen


def _place(loss: Loss) -> str:
    return f"{loss.file}:{loss.line}"
