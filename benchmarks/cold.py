import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from torch_repro._script.repro import load_repro

_CASES = ("jit_two_fc", "weight_norm_half", "autocast_encoder_eval")


def cold(
    scripts: Annotated[list[Path] | None, Argument()] = None,
    yardstick: Annotated[
        Path | None, Option(help="A program that takes SCRIPT SEEN_ON, and prints JSON.")
    ] = None,
    jobs: int = 2,
) -> None:
    """Time real bisects from an empty cache, and then again. Nothing else may use the network."""
    if not scripts:
        _readme()
    ratios = []
    for script in scripts or [Path(f"repros/{name}.py") for name in _CASES]:
        repro = load_repro(script)
        print(script.name)
        seconds, received, window = _ours(repro.path, jobs)
        if yardstick:
            command = [sys.executable, str(yardstick), str(repro.path), str(repro.about.seen_on)]
            its = json.loads(subprocess.check_output(command))
            same = window == (its["first_bad"], its["last_bad"])
            print(
                f"  yardstick: {its['seconds']:.0f} s, {its['bytes'] / 1e9:.1f} GB, "
                f"{len(its['probes'])} installs, {'the same' if same else 'ANOTHER'} window"
            )
            ratios.append((its["seconds"] / seconds, received / its["bytes"]))
    if ratios:
        speed, share = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"geometric mean: {speed:.2f} times as fast, on {share:.0%} of the bytes")


def _readme() -> None:
    """The README's first command in a fresh clone, with the set-up of nox and of the tool."""
    command = Path("README.md").read_text().split("```sh\n")[1].splitlines()[0]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "clone", "--quiet", ".", f"{folder}/clone"], check=True)
        env = os.environ | {"TORCH_REPRO_CACHE": folder, "PIP_NO_CACHE_DIR": "1"}
        start, before = time.monotonic(), _received()
        subprocess.run(
            ["sh", "-c", command], cwd=f"{folder}/clone", env=env, check=True, capture_output=True
        )
        seconds, received = time.monotonic() - start, _received() - before
    print(f"the README's command: {seconds:.0f} s, {received / 1e9:.1f} GB")


def _ours(script: Path, jobs: int) -> tuple[float, int, tuple[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        before = _received()
        seconds, memory, answer = _bisect(script, folder, jobs)
        received = _received() - before
        print(
            f"  cold: {seconds:.0f} s, {received / 1e9:.1f} GB "
            f"(it counted {answer['downloaded_bytes'] / received:.0%}), "
            f"{len(answer['probes'])} installs, "
            f"{memory / 1e6:.0f} MB of memory"
        )
        warm = min(_bisect(script, folder, jobs)[0] for _ in range(3))
        print(f"  again: {warm:.2f} s")

        (edited := Path(folder, script.name)).write_text(script.read_text() + "# edited\n")
        earlier = _outcomes(folder)
        total, _, again = _bisect(edited, folder, 1)
        runs = [json.loads(file.read_text())["seconds"] for file in _outcomes(folder) - earlier]
        print(
            f"  edited: {(total - warm - sum(runs)) / len(runs):.2f} s added to each of "
            f"{len(runs)} runs, beyond the start; {again['downloaded_bytes'] / 1e9:.1f} GB"
        )
    return seconds, received, (answer["windows"][0]["first_bad"], answer["windows"][0]["last_bad"])


def _outcomes(cache: str) -> set[Path]:
    return set(Path(cache).glob("*/records/outcomes/*.json"))


def _bisect(script: Path, folder: str, jobs: int) -> tuple[float, int, dict[str, Any]]:
    """It runs in `folder`, where there are no results to draw on."""
    command = [
        sys.executable,
        "-m",
        "torch_repro",
        "bisect",
        str(script),
        "--json",
        f"--jobs={jobs}",
    ]
    env = os.environ | {"TORCH_REPRO_CACHE": folder, "TORCH_REPRO_CACHE_SIZE": "45GB"}
    start, memory = time.monotonic(), 0
    with subprocess.Popen(
        [*command, "--device=cpu"],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as tool:
        while True:
            with suppress(subprocess.TimeoutExpired):
                answer = json.loads(tool.communicate(timeout=0.2)[0])
                return time.monotonic() - start, memory, answer
            memory = max(memory, _memory(tool.pid))


def _memory(pid: int) -> int:
    """The anonymous memory of the tool and of its own children: installers and supervisors.

    Pages that a child still shares with the tool count once.
    """
    total = 0
    with suppress(OSError):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        for process in [pid, *(child for each in lists for child in each.read_text().split())]:
            status = Path(f"/proc/{process}/smaps_rollup").read_text()
            total += 1024 * sum(map(int, re.findall(r"Pss_Anon:\s*(\d+)", status)))
    return total


def _received() -> int:
    counters = Path("/sys/class/net").glob("*/statistics/rx_bytes")
    return sum(int(counter.read_text()) for counter in counters if counter.parts[-3] != "lo")
