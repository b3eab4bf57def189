"""Which step's error ended a workflow, so that a retry knows where to go back to."""

from collections import deque

from dbos_pg.worker.writer import Item

# Errors keep their tracebacks alive, and a body may catch any number of them.
REMEMBERED_FAILURES = 100


class Blame:
    def __init__(self) -> None:
        # Errors with no call between them, such as a join's, are one failure.
        self._failures: dict[int, list[tuple[BaseException, int]]] = {}

    def note(self, error: BaseException, step_id: int, next_step_id: int) -> None:
        self._failures.setdefault(next_step_id, []).append((error, step_id))
        if len(self._failures) > REMEMBERED_FAILURES:
            del self._failures[next(iter(self._failures))]

    def of(self, ending: BaseException) -> Item:
        """Follows what the body wrapped the error in, or raised while handling it."""
        pending, seen = deque([ending]), set()
        while pending:
            error = pending.popleft()
            if id(error) in seen:
                continue
            seen.add(id(error))
            for next_step_id, failure in self._failures.items():
                if any(raised is error for raised, _ in failure):
                    first = min(step_id for _, step_id in failure)
                    return {"failed_step_id": first, "aftermath_step_id": next_step_id}
            pending.extend(
                each for each in (error.__cause__, error.__context__) if each is not None
            )
            if isinstance(error, BaseExceptionGroup):
                pending.extend(error.exceptions)
        return {}
