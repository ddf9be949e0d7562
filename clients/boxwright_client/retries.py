"""Decide whether a failed attempt is made again, and when. The server stores nothing, so any request may be."""

import random

from boxwright import BackendError, BoxwrightError, OverloadedError
from boxwright_client import errors

_FIRST_PAUSE, _MAX_PAUSE = 0.1, 5.0  # seconds
_PASSING = (OverloadedError, BackendError, errors.ConnectionFailedError)


class Retries:
    """The attempts that one request has left."""

    def __init__(self, allowed: int, path: str) -> None:
        self._left, self._path = allowed, path
        self._backoff = _FIRST_PAUSE

    def pause_after(self, failure: errors.Reply | BoxwrightError) -> float:
        """Return the seconds to wait before the next attempt, or raise the typed error if there is none."""
        if isinstance(failure, errors.Reply):
            error, orphaned = errors.from_reply(failure, self._path), errors.is_a_lost_backend(failure)
            asked = failure.headers.get("retry-after", "")
        else:
            error, orphaned, asked = failure, False, ""
        # A request that timed out may still be running, and a second copy would only add to the load.
        if self._left <= 0 or not (orphaned or isinstance(error, _PASSING)):
            raise error
        pause = float(asked) if asked.isdecimal() else self._backoff
        self._left, self._backoff = self._left - 1, self._backoff * 2
        return min(pause * random.uniform(1, 1.5), _MAX_PAUSE)  # spread out, so that callers do not return as one
