"""The time that `reduce` may take, and when to stop cutting so as to keep within it."""

import time

_MOST_SET_ASIDE = 1 / 3
"""The share of the time left that confirming the result may claim."""


class OutOfTime(Exception):
    pass


class Budget:
    """Its clock starts when it is made."""

    def __init__(self, seconds: float) -> None:
        self.started = self._last_check = time.monotonic()
        # The program takes a moment to start, and to print its answer.
        self._deadline = self.started + seconds - min(3, seconds / 10)
        self._to_confirm = self._longest_step = 0.0

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def allows_a_cut(self) -> bool:
        return self.left > self._to_confirm + self._longest_step

    def shorten(self, seconds: float) -> None:
        self._deadline -= seconds

    def start_cutting(self, seconds_to_confirm: float) -> None:
        self._to_confirm = min(seconds_to_confirm, self.left * _MOST_SET_ASIDE)
        self._last_check = time.monotonic()

    def check(self) -> None:
        """Raises OutOfTime unless a step as long as the longest so far would end in time."""
        now = time.monotonic()
        self._longest_step = max(self._longest_step, now - self._last_check)
        self._last_check = now
        if not self.allows_a_cut:
            raise OutOfTime
