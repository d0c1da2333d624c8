"""What was tracked, as a picture."""

from pathlib import Path

from torch_repro._cli.pictures import drawing
from torch_repro._track.tracking import Tracking

_BLUE, _ORANGE = "#0072b2", "#d55e00"


def of_tracking(found: Tracking, path: Path) -> None:
    releases = sorted(found.tracker.first_runs)
    heights = found.figures or found.variants
    with drawing(path, found.summary, 0.4 * len(releases), 4) as axes:
        axes.set_xticks(range(len(releases)), map(str, releases), rotation=45, ha="right")
        axes.set(xlabel="torch", ylabel=found.subject)
        axes.plot(list(map(releases.index, heights)), list(heights.values()), "o-", color=_BLUE)
        for step in found.changes:
            ends = releases.index(step.before), releases.index(step.after)
            axes.axvspan(*ends, color=_ORANGE, alpha=0.2, linewidth=0)
        if found.figures:
            axes.yaxis.set_major_formatter(lambda value, _: found.tracker.format(value))
        else:
            variants = sorted(set(found.variants.values()))
            axes.set_yticks(variants, map(str, variants))
        if found.quantity != "output":
            axes.set_ylim(0, 1.1 * max(heights.values(), default=1))
