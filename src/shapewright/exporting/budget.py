"""Ends the search for a dynamic model while its user is still waiting."""

from __future__ import annotations

import time

from ..errors import Refusal

SECONDS = 90.0
_EXPORTS = 8
"""A large model gets the time of so many exports like its first."""


class OutOfTime(Refusal):
    """No further export or repair is begun."""


class Budget:
    def __init__(self) -> None:
        self._start = time.monotonic(), time.process_time()
        self._limit: float | None = None

    def _spent(self) -> float:
        """Returns the seconds so far, which neither many threads nor a busy machine inflate."""
        return min(time.monotonic() - self._start[0], time.process_time() - self._start[1])

    def set_limit(self) -> None:
        """Sets the limit, once the time of the first export has told how large the model is."""
        if self._limit is None:
            self._limit = max(SECONDS, _EXPORTS * self._spent())

    def require_time(self) -> None:
        if self._limit is not None and self._spent() > self._limit:
            raise OutOfTime(f"it was not tried, since the search had taken {self._limit:.0f} s")
