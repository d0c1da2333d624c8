"""Find where the verdict last turned in a row of versions. This module runs nothing itself."""

from collections.abc import Callable, Collection, Iterable, Sequence
from math import ceil

_ALL_ARE_TRIED_UP_TO = 20
_MOST_TRIED = 40


def last_turn(
    count: int,
    have_turned: Callable[[Sequence[int]], Iterable[bool | None]],
    landmarks: Collection[int] = (),
) -> tuple[range, int]:
    """Return the numbers of the versions at which the verdict may have turned, of `count`.

    `have_turned` tells in order if some versions give the last one's verdict, with None for one
    that gives none. One number means that this version has turned and the one before it has not,
    provided that both gave a verdict. The range starts at 0 if no version was seen that had not
    turned. With it comes the count of later versions that were not seen to have turned.

    A revert and a reland turn the verdict twice more, so versions are tried from the newest back,
    and not by halving. Of a long row, only some are tried at first, and always the `landmarks`.
    """
    low, high = -1, count - 1
    seen: dict[int, bool | None] = {}
    while len(seen) < _MOST_TRIED:
        if not (untried := [number for number in range(high - 1, low, -1) if number not in seen]):
            break
        stride = ceil(len(untried) / _ALL_ARE_TRIED_UP_TO)
        sample = {*untried[stride - 1 :: stride], *(set(landmarks) & set(untried))}
        numbers = sorted(sample, reverse=True)[: _MOST_TRIED - len(seen)]
        for number, turned in zip(numbers, have_turned(numbers), strict=True):
            seen[number] = turned
            if turned is False:
                low = number
                break
            if turned:
                high = number
    unseen = sum(not seen.get(number) for number in range(high + 1, count - 1))
    return range(low + 1, high + 1), unseen
