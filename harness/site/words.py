"""The names that the pages and the Markdown share."""

from harness.core.verdict import Verdict

KINDS = {
    "bug": "PyTorch bug",
    "limitation": "PyTorch limitation",
    "change": "Deliberate change",
    "mistake": "Mistake in the calling code",
    "control": "Control",
    None: "",
}
VERDICTS = {
    Verdict.REPRODUCED: "reproduces",
    Verdict.PASSED: "passes",
    Verdict.OTHER_FAILURE: "fails in another way",
    Verdict.CANNOT_RUN: "cannot run",
    None: "not run",
}
WORKAROUND_VERDICTS = {
    Verdict.PASSED: "works on",
    Verdict.REPRODUCED: "fails on",
    Verdict.CANNOT_RUN: "cannot run on",
}


def of_variant(where: dict[Verdict, str]) -> str:
    return "; ".join(f"{VERDICTS[verdict]} on {releases}" for verdict, releases in where.items())
