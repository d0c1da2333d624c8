"""Exit codes that several commands share."""

from collections.abc import Collection
from dataclasses import asdict

from typer import Exit

from torch_repro._cli.terminal import print_answer
from torch_repro._install.costs import Estimate
from torch_repro._script.options import Options
from torch_repro._verdict.verdict import Verdict


def exit_if_dry_run(options: Options, estimate: Estimate, json: bool) -> None:
    if options.dry_run:
        fields = asdict(estimate) | {"fits_cache": estimate.fits_cache}
        print_answer(json, {"estimate": fields}, [str(estimate)])
        raise Exit


def exit_code(verdicts: Collection[Verdict]) -> int:
    if Verdict.REPRODUCED in verdicts:
        return 0
    return 1 if Verdict.PASSED in verdicts else 3
