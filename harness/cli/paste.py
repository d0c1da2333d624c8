"""Answers as Markdown, ready to paste into an issue."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version

from harness.cli.report import DEVICES, described
from harness.core.history import NEWER, OLDER
from harness.core.outcome import Outcome
from harness.core.repro import Repro
from harness.core.verdict import Verdict
from harness.jobs.finding import Boundary, Finding
from harness.jobs.run import Run
from harness.jobs.settings import Settings, Subject
from harness.site.markdown import VERDICTS, escape, grid


def of_finding(finding: Finding, flags: Sequence[str]) -> str:
    history, tried = finding.history, len(finding.history.trials)
    shown = {history.releases[-1], *history.ran[-1:]}
    for window in history.windows:
        shown |= {window.first_bad, window.last_bad}
        beyond = (
            history.neighbour(window.first_bad, OLDER),
            history.neighbour(window.last_bad, NEWER),
        )
        shown |= set(filter(None, beyond))
    runs = {
        f"{release}{' (newest)' * (release == finding.newest)}": (
            verdict,
            history.outcomes[release],
        )
        for release, verdict in history.verdicts.items()
        if release in shown or not history.windows
    }
    links = [_line(b) for window in history.windows for b in finding.boundaries(window)]
    notes = ["The search was interrupted."] * finding.interrupted + finding.notes
    if history.releases[-1] != finding.newest:
        notes.append(f"The newest release, {finding.newest}, lay outside the search.")
    return _page(
        f"**{escape(finding.summary)}**",
        f"Run {DEVICES[finding.device]}, on {tried} of {len(history.releases)} releases.",
        _table(runs, finding.package),
        "\n".join(links),
        *map(escape, notes),
        *_folded(finding.repro, runs, finding.backend, ["bisect", *flags]),
    )


def of_run(run: Run, flags: Sequence[str]) -> str:
    runs = {run.torch or "(none)": (run.verdict, run.trial.outcome)}
    return _page(
        f"**torch {run.torch or '(none)'}, {DEVICES[run.device]}: {VERDICTS[run.verdict]}.**",
        _table(runs),
        *map(escape, run.notes),
        *_folded(run.repro, runs, run.backend, ["run", *flags]),
    )


def flags(subject: Subject, settings: Settings, own: Mapping[str, object]) -> list[str]:
    """Those that decide the answer. An index's address does too, but may hold a secret."""
    usual = Settings()
    chosen = {
        **own,
        "expect": subject.expect,
        "expect-output": subject.expect_output,
        "expect-hang": subject.expect_hang,
        "repeat": subject.repeat,
        "network": subject.declared.network,
        "device": settings.device,
        "backend": settings.backend,
        "channel": settings.channel,
        "cuda": settings.cuda,
        "timeout": f"{settings.timeout:g}" if settings.timeout != usual.timeout else None,
        "memory": settings.memory,
    }
    listed = {
        "with": subject.requirements,
        "extra": subject.extras,
        "env": subject.declared.env_flags,
        "data": [path.name for path in subject.declared.data.values()],
    }
    given = [*chosen.items(), *((name, item) for name in listed for item in listed[name])]
    return [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in given
        if value is not None and value is not False
    ]


def _line(boundary: Boundary) -> str:
    links = {"release notes": boundary.release_notes, "commits": boundary.commits}
    facts = [
        escape(boundary.blame or ""),
        *(f"[{label}]({url})" for label, url in links.items() if url),
    ]
    return f"- {boundary.before} → {boundary.after}: {' · '.join(filter(None, facts))}"


def _page(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _table(runs: dict[str, tuple[Verdict, Outcome]], package: str = "torch") -> str:
    rows = ([name, VERDICTS[v], escape(outcome.headline)] for name, (v, outcome) in runs.items())
    return grid([package, "Result", "Detail"], rows) if runs else ""


def _folded(
    repro: Repro, runs: dict[str, tuple[Verdict, Outcome]], backend: str, command: list[str]
) -> Iterator[str]:
    setups: Iterable[str] = (described(outcome) for _, outcome in runs.values())
    yield "<details>\n<summary>The script, the environment, and how to repeat this</summary>"
    if repro.command:
        command = [*command, "--project=.", "--", *map(repro.declared.redact, repro.command)]
    else:
        command = [command[0], repro.name, *command[1:]]
        yield f"Save as {escape(repro.name)}:"
        yield _fenced(repro.source, "python")
    yield _fenced(
        "\n".join(
            [f"torch-repro {version('torch-repro')}, {backend} back end", *filter(None, setups)]
        ),
        "text",
    )
    yield _fenced(shlex.join(["torch-repro", *command]), "sh")
    yield "</details>"


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"
