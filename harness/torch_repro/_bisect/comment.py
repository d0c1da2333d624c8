"""What `bisect` found, as Markdown."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from torch_repro._answer.markdown import escape, escape_note
from torch_repro._answer.wording import ON_DEVICE
from torch_repro._common.text import join_nonempty
from torch_repro._verdict.history import NEWER, OLDER
from torch_repro._verdict.privacy import OUTPUT_LEFT_OUT, Censor

if TYPE_CHECKING:
    from torch_repro._bisect.bisection import Bisection
from torch_repro._run.comment import _how_to_repeat, _table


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
