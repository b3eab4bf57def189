"""Which step's error the body is dealing with, so that a retry knows where to go back to."""

from collections import deque
from collections.abc import Iterator

from dbos_pg.worker.writer import Item

# Errors keep their tracebacks alive, and a body may catch any number of them.
REMEMBERED_FAILURES = 100


class Blame:
    def __init__(self) -> None:
        # Errors with no call between them, such as a join's, are one failure.
        self._failures: dict[int, list[tuple[BaseException, int]]] = {}
        self._unheard: deque[tuple[BaseException, int]] = deque(maxlen=REMEMBERED_FAILURES)

    def note(self, error: BaseException, step_id: int, next_step_id: int) -> None:
        self._failures.setdefault(next_step_id, []).append((error, step_id))
        if len(self._failures) > REMEMBERED_FAILURES:
            del self._failures[next(iter(self._failures))]

    def note_unheard(self, error: BaseException, step_id: int) -> None:
        """Nobody awaits its task yet, so the body's next calls are no answer to this error."""
        self._unheard.append((error, step_id))

    def of(self, handled: BaseException, next_step_id: int) -> Item:
        """Follows what the body wrapped the error in, or raised while handling it."""
        for error in _with_causes(handled):
            for heard in [each for each in self._unheard if each[0] is error]:
                self._unheard.remove(heard)
                self.note(*heard, next_step_id)
            for aftermath, failure in self._failures.items():
                if any(raised is error for raised, _ in failure):
                    first = min(step_id for _, step_id in failure)
                    return {"failed_step_id": first, "aftermath_step_id": aftermath}
        return {}


def _with_causes(outermost: BaseException) -> Iterator[BaseException]:
    pending, seen = deque([outermost]), set()
    while pending:
        error = pending.popleft()
        if id(error) not in seen:
            seen.add(id(error))
            yield error
            pending.extend(
                each for each in (error.__cause__, error.__context__) if each is not None
            )
            if isinstance(error, BaseExceptionGroup):
                pending.extend(error.exceptions)
