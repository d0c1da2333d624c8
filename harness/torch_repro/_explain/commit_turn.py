"""Find where the verdict last turned in a row of versions. This module runs nothing itself."""

from collections.abc import Callable, Collection
from math import ceil

_ALL_ARE_TRIED_UP_TO = 12
_MOST_TRIED = 40


def last_turn(
    count: int, has_turned: Callable[[int], bool | None], landmarks: Collection[int] = ()
) -> range:
    """Return the numbers of the versions at which the verdict may have turned, of `count`.

    `has_turned` tells if a version gives the last one's verdict, and is None if it gives none. One
    number means that this version has turned and the one before it has not, provided that both
    gave a verdict. The range starts at 0 if no version was seen that had not turned.

    A revert and a reland turn the verdict twice more, so versions are tried from the newest back,
    and not by halving. Of a long row, only some are tried at first, and always the `landmarks`.
    """
    low, high = -1, count - 1
    tried: set[int] = set()
    while untried := [number for number in range(high - 1, low, -1) if number not in tried]:
        stride = ceil(len(untried) / _ALL_ARE_TRIED_UP_TO)
        sample = {*untried[stride - 1 :: stride], *(set(landmarks) & set(untried))}
        for number in sorted(sample, reverse=True):
            if len(tried) == _MOST_TRIED:
                return range(low + 1, high + 1)
            tried.add(number)
            turned = has_turned(number)
            if turned is False:
                low = number
                break
            if turned:
                high = number
    return range(low + 1, high + 1)
