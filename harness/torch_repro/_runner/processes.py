"""A watcher's notes, by the process that made them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from torch_repro._runner.events import Event
from torch_repro._verdict.outcome import Outcome

Note = dict[str, Any]


@dataclass(frozen=True)
class Process:
    """Processes are numbered by rank, and then as they started. A script's own has the number 0."""

    number: int
    rank: int | None  # from $RANK, or the index that torch.multiprocessing.spawn gave it
    failed_first: bool  # the first exception that ended a test or a child process was its own
    notes: list[Note]


def watched_notes(events: list[Event]) -> tuple[Note, ...]:
    """List the notes in order. Each says in "process" where it was made, unless the script did."""
    notes = [event for event in events if event.ending == "watched"]
    ranks = {event.pid: event.rank for event in notes if event.pid}
    failed = next((event.pid for event in events if event.ending == "watched_failure"), None)
    in_order = sorted(ranks, key=lambda pid: (ranks[pid] is not None, ranks[pid], pid))
    tags = {pid: [number, ranks[pid], pid == failed] for number, pid in enumerate(in_order, 1)}
    return tuple(e.found | {"process": tags[e.pid]} if e.pid else e.found for e in notes)


def processes(outcome: Outcome) -> list[Process]:
    """List the processes that made a note."""
    notes: dict[tuple[Any, ...], list[Note]] = defaultdict(list)
    for note in outcome.watched:
        notes[tuple(note.get("process", (0, None, False)))].append(note)
    found = [Process(number, rank, failed, own) for (number, rank, failed), own in notes.items()]
    return sorted(found, key=lambda process: process.number)


def counterparts(first: Outcome, second: Outcome) -> list[tuple[Process, Process]]:
    """Pair the processes of two runs, by rank and then in order.

    The pair whose process failed first in `second` comes first, and then those with more notes.
    """

    def by_place(outcome: Outcome) -> dict[tuple[int | None, int], Process]:
        found: dict[tuple[int | None, int], Process] = {}
        for process in processes(outcome):
            found[process.rank, sum(rank == process.rank for rank, _ in found)] = process
        return found

    ours, theirs = by_place(first), by_place(second)
    pairs = [(ours[place], process) for place, process in theirs.items() if place in ours]
    return sorted(pairs, key=lambda pair: (not pair[1].failed_first, -len(pair[1].notes)))
