"""Which step's error ended a workflow, so that a retry knows where to go back to."""

from collections import deque

from dbos_pg.worker.writer import Item

# Errors keep their tracebacks alive, and a body may catch any number of them.
REMEMBERED_ERRORS = 100


class Blame:
    def __init__(self) -> None:
        self._raised: deque[tuple[BaseException, int, int]] = deque(maxlen=REMEMBERED_ERRORS)

    def note(self, error: BaseException, step_id: int, next_step_id: int) -> None:
        self._raised.append((error, step_id, next_step_id))

    def of(self, ending: BaseException) -> Item:
        """Follows what the body wrapped the error in, or raised while handling it."""
        pending, seen = deque([ending]), set()
        while pending:
            error = pending.popleft()
            if id(error) in seen:
                continue
            seen.add(id(error))
            for raised, step_id, next_step_id in self._raised:
                if raised is error:
                    return {"failed_step_id": step_id, "aftermath_step_id": next_step_id}
            pending.extend(
                each for each in (error.__cause__, error.__context__) if each is not None
            )
            if isinstance(error, BaseExceptionGroup):
                pending.extend(error.exceptions)
        return {}
