"""How a step is retried, and when an attempt is abandoned."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from dbos_pg.calls.retry_after import RetryAfter
from dbos_pg.errors import InvalidArgument
from dbos_pg.payloads import ANY, Hint
from dbos_pg.run.definition import is_async_function

# Workers that seed `random` alike, or were forked, must not pause alike.
_random = random.SystemRandom()


@dataclass(frozen=True)
class Policy:
    max_attempts: int = 1
    retry_interval: float = 1
    backoff: float = 2
    max_retry_interval: float = 3600
    should_retry: Callable[[Exception], bool] | None = None
    timeout: float | None = None
    preemptible: bool = False
    stall_timeout: float | None = None
    jitter: float = 0
    at_most_once: bool = False
    progress_hint: Hint = ANY

    def __post_init__(self) -> None:
        if self.timeout == 0:
            raise InvalidArgument("a step's timeout must be positive")
        if self.stall_timeout == 0:
            raise InvalidArgument("a step's stall_timeout must be positive")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise InvalidArgument(
                f"jitter must be a share of the pause, from 0 to 1, not {self.jitter!r}"
            )
        if not isinstance(self.at_most_once, bool):
            raise InvalidArgument(f"at_most_once must be True or False, not {self.at_most_once!r}")
        if self.at_most_once and (option := self._retry_option()):
            raise InvalidArgument(
                f"at_most_once contradicts {option}, since such a step is never tried again. To "
                "try again where that is safe, catch the error in the workflow and call it anew"
            )
        if not isinstance(self.backoff, int | float) or not 1 <= self.backoff < float("inf"):
            raise InvalidArgument(f"backoff must be a number of 1 or more, not {self.backoff!r}")
        # Calling an error class or an `async def` gives a true value, which would retry everything.
        if self.should_retry is not None and (
            not callable(self.should_retry)
            or isinstance(self.should_retry, type)
            or is_async_function(self.should_retry)
        ):
            raise InvalidArgument(
                "should_retry must be a plain function of the error, "
                "such as lambda error: isinstance(error, ConnectionError)"
            )

    def retries(self, attempt: int, error: Exception) -> bool:
        return attempt < self.max_attempts and (
            isinstance(error, RetryAfter) or self.should_retry is None or self.should_retry(error)
        )

    def pause_ms(self, attempt: int, error: Exception) -> int:
        spread = self.jitter * _random.random()
        if isinstance(error, RetryAfter) and error.seconds is not None:
            # Never sooner than the other side has asked.
            return min(round(error.seconds * (1 + spread) * 1000), 2**62)
        try:
            seconds = self.retry_interval * float(self.backoff) ** (attempt - 1)
        except OverflowError:
            seconds = self.max_retry_interval if self.retry_interval else 0
        return round(min(seconds, self.max_retry_interval) * (1 - spread) * 1000)

    def _retry_option(self) -> str | None:
        given = {
            "max_attempts": self.max_attempts > 1,
            "should_retry": self.should_retry is not None,
            "jitter": self.jitter > 0,
            "retry_interval": self.retry_interval != Policy.retry_interval,
            "backoff": self.backoff != Policy.backoff,
            "max_retry_interval": self.max_retry_interval != Policy.max_retry_interval,
        }
        return next((option for option, is_given in given.items() if is_given), None)


ONCE = Policy()
