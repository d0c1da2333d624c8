"""Exit codes that several commands share."""

from collections.abc import Collection
from dataclasses import asdict

from typer import Exit

from harness.cli.terminal import print_answer
from harness.core.costs import Estimate
from harness.core.options import Options
from harness.core.verdict import Verdict


def exit_if_dry_run(options: Options, estimate: Estimate, json: bool) -> None:
    if options.dry_run:
        fields = asdict(estimate) | {"fits_cache": estimate.fits_cache}
        print_answer(json, {"estimate": fields}, [str(estimate)])
        raise Exit


def exit_code(verdicts: Collection[Verdict]) -> int:
    if Verdict.REPRODUCED in verdicts:
        return 0
    return 1 if Verdict.PASSED in verdicts else 3
