"""Answers as Markdown, ready to paste into an issue."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING

from msgspec.structs import replace

from harness.cli.terminal import print_lines
from harness.cli.text import ON_DEVICE, describe_setup, run_summary
from harness.core.header import SIGNATURES
from harness.core.history import NEWER, OLDER
from harness.core.options import Options
from harness.core.outcome import Outcome
from harness.core.privacy import OUTPUT_LEFT_OUT, Censor
from harness.core.text import escape_controls, join_nonempty
from harness.core.verdict import Verdict
from harness.results.markdown import VERDICTS, escape, escape_note, grid

if TYPE_CHECKING:
    from harness.api.bisection import Bisection
    from harness.api.run import Run
    from harness.core.repro import Repro
    from harness.session import Session

_Rows = dict[str, tuple[Verdict, Outcome]]

# The options that decide an answer. An index's URL does too, but may hold a secret.
_TO_REPEAT = (
    f"oldest newest releases seen_on exhaustive package torch {' '.join(SIGNATURES)} "
    "repeat network device backend channel cuda whole timeout memory requirements extras"
)
_FLAG_NAMES = {"oldest": "from", "newest": "to", "requirements": "with", "extras": "extra"}

_COMMENT_LIMIT = 65_000
"""GitHub takes 65,536 characters, which leaves the user a few lines."""
_SHORT_CODE = 2000
_FENCED = re.compile(r"^(`{3,})\w*\n.*?\n\1$", re.MULTILINE | re.DOTALL)
_CODE_LEFT_OUT = "*This is too long for a comment, and is left out. Attach it as a file.*"
_REST_LEFT_OUT = "\n\n*The rest is too long for a comment. The answer with --json has it.*"


def of_bisection(found: Bisection, findings: Iterable[str] = ()) -> str:
    """`findings` are further paragraphs, which go above the way to repeat it."""
    history = found.history
    shown = [history.releases[-1], *history.ran[-1:]]
    for window in history.windows:
        shown += [window.first_bad, *history.beyond(window.first_bad, OLDER)[:1]]
        shown += [window.last_bad, *history.beyond(window.last_bad, NEWER)[:1]]
    rows = {}
    for release, verdict in history.verdicts.items():
        if release in shown or not history.windows:
            label = f"{release} (newest)" if release == found.newest else str(release)
            rows[label] = (verdict, history.outcomes[release])
    reasons = [blame.reason for blame in found.blames.values()]
    runs = [run for trials in history.runs.values() for run in trials]
    censor = Censor(found.repro, [*history.outcomes.values(), *runs], reasons)
    boundaries = []
    for before, after in history.boundaries:
        links = [f"[{label}]({url})" for label, url in found.links(before, after).items()]
        facts = join_nonempty(" · ", escape(censor(str(found.blames.get(after, "")))), *links)
        boundaries.append(f"- {before} → {after}: {facts}")
    notes = ["The search was interrupted.", *found.notes] if found.interrupted else found.notes
    if censor.is_needed and (quoting := set(found.other_output())):
        notes = [*(note for note in notes if note not in quoting), OUTPUT_LEFT_OUT]
    if history.releases[-1] != found.newest:
        notes.append(f"The newest release, {found.newest}, lay outside the search.")
    count = f"{len(history.trials)} of {len(history.releases)} releases"
    return join_nonempty(
        "\n\n",
        f"**{escape(censor(found.summary))}**",
        f"Run {ON_DEVICE[found.session.device]}, on {count}.",
        _table(rows, found.package, censor),
        "\n".join(boundaries),
        *map(escape_note, map(censor, notes)),
        *findings,
        *_how_to_repeat(found, rows, "bisect", found.session.options),
    )


def of_run(run: Run) -> str:
    torch = run.torch or "(none)"
    rows = {torch: (run.verdict, run.outcome)}
    title = f"**{escape(run_summary(run))}**"
    details = _how_to_repeat(run, rows, "run", replace(run.session.options, torch=run.torch))
    censor = Censor(run.repro, [run.outcome])
    notes = map(escape_note, map(censor, run.notes))
    return join_nonempty("\n\n", title, _table(rows, "torch", censor), *notes, *details)


def _table(rows: _Rows, package: str, censor: Censor) -> str:
    cells = [[name, VERDICTS[v], escape(censor.error(run))] for name, (v, run) in rows.items()]
    return grid([package, "Result", "Detail"], cells) if cells else ""


def _how_to_repeat(
    result: Bisection | Run, rows: _Rows, command: str, options: Options
) -> Iterator[str]:
    outcomes = [outcome for _, outcome in rows.values()]
    return how_to_repeat(result.session, [result.repro], outcomes, [command], options)


def how_to_repeat(
    session: Session,
    repros: Sequence[Repro],
    outcomes: Iterable[Outcome],
    own_words: Sequence[str],
    options: Options | None = None,
) -> Iterator[str]:
    """`own_words` are the command's name, and those of its flags that are not Options."""
    repro = repros[0]
    command, *words = *own_words, *_flags(options or session.options)
    words += [f"--env={variable}" for variable in repro.declared.env_flags]
    words += [f"--data={path.name}" for path in repro.declared.data.values()]
    yield "<details>\n<summary>The script, the environment, and how to repeat this</summary>"
    if repro.command:
        words += ["--project=.", "--", *map(repro.declared.redact, repro.command)]
    else:
        words[:0] = (script.name for script in repros)
        words += ["--", *map(repro.declared.redact, repro.arguments)] if repro.arguments else []
        for script in repros:
            yield f"Save as {escape(script.name)}:"
            yield fenced(script.source, "python")
    tool = f"torch-repro {version('torch-repro')}, {session.backend.name} back end"
    yield fenced(join_nonempty("\n", tool, *map(describe_setup, outcomes)), "text")
    yield fenced(shlex.join(["torch-repro", command, *words]), "sh")
    yield "</details>"


def _flags(options: Options) -> Iterator[str]:
    for name in _TO_REPEAT.split():
        value = getattr(options, name)
        flag = "--" + _FLAG_NAMES.get(name, name).replace("_", "-")
        if name == "releases" and value:
            yield f"{flag}={','.join(map(str, value))}"
        elif isinstance(value, tuple):
            yield from (f"{flag}={item}" for item in value)
        elif value is True:
            yield flag
        elif value != getattr(Options(), name):
            yield f"{flag}={value:g}" if name == "timeout" else f"{flag}={value}"


def as_comment(page: str) -> str:
    """Make an answer fit a comment on GitHub. Its longest code goes first, and then its end."""
    page = escape_controls(page)
    for block in sorted((m[0] for m in _FENCED.finditer(page)), key=len, reverse=True):
        if len(page) > _COMMENT_LIMIT and len(block) > _SHORT_CODE:
            page = page.replace(block, _CODE_LEFT_OUT)
    if len(page) <= _COMMENT_LIMIT:
        return page
    end = _COMMENT_LIMIT - len(_REST_LEFT_OUT)
    end = next((m.start() for m in _FENCED.finditer(page) if m.start() < end <= m.end()), end)
    kept = page[:end].rpartition("\n")[0] or page[:end]
    return kept + _REST_LEFT_OUT


def print_comment(page: str) -> None:
    print_lines([as_comment(page)])


def fenced(code: str, language: str) -> str:
    longest = max(map(len, re.findall(r"`+", code)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"
