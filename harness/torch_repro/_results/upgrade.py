"""What moving between two releases does to a row. grid.js follows the same rules."""

from enum import StrEnum

from packaging.version import Version

from torch_repro._verdict.history import History


class Effect(StrEnum):
    """In order of weight: where devices differ, the first stands for the row."""

    APPEARS = "appears"
    STAYS = "stays"
    FIXED = "fixed"
    UNKNOWN = "unknown"  # it fails on one, and the other gave no evidence


def effect_of(history: History, old: Version, new: Version) -> Effect | None:
    """None if the bug was seen on neither."""
    before, after = old in history.reproduced, new in history.reproduced
    if before and after:
        return Effect.STAYS
    if after:
        return Effect.APPEARS if is_free_of_bug(history, old) else Effect.UNKNOWN
    if before:
        return Effect.FIXED if is_free_of_bug(history, new) else Effect.UNKNOWN
    return None


def is_free_of_bug(history: History, release: Version) -> bool:
    return release in history.passes or (release in history.ran and history.follows_crash(release))
