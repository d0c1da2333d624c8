"""Line up two sequences in linear time."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

Pairs = Iterator[tuple[int | None, int | None]]
"""A place in each sequence, or None opposite an item that only one of them has."""


def paired(one: Sequence[Hashable], other: Sequence[Hashable]) -> Pairs:
    """Places that belong together, so that one more item does not shift all that follow.

    difflib takes cubic time at worst. Here an item is extra if the rest of its own side has more
    like it than the rest of the other side, and the item opposite is not such a one.
    """
    surplus = Counter(one)
    surplus.subtract(other)
    i = j = 0
    while i < len(one) and j < len(other):
        is_extra, faces_extra = surplus[one[i]] > 0, surplus[other[j]] < 0
        is_pair = one[i] == other[j] or is_extra == faces_extra or len(one) == len(other)
        yield (i if is_pair or is_extra else None), (j if is_pair or faces_extra else None)
        if is_pair or is_extra:
            surplus[one[i]] -= 1
            i += 1
        if is_pair or faces_extra:
            surplus[other[j]] += 1
            j += 1
    yield from ((place, None) for place in range(i, len(one)))
    yield from ((None, place) for place in range(j, len(other)))
