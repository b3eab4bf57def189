"""One attempt of a step's body."""

import asyncio
import contextvars
import inspect
import itertools
from functools import partial
from typing import Any, NamedTuple, NoReturn

from dbos_pg.calls.nesting import Outermost
from dbos_pg.calls.retry_policy import ONCE, Policy
from dbos_pg.calls.step_timeouts import Detached
from dbos_pg.core.loops import call_on_loop
from dbos_pg.core.operations import Effect
from dbos_pg.core.promise import Promise
from dbos_pg.core.threads import ThreadPool
from dbos_pg.db.writes import Write
from dbos_pg.run.context import place
from dbos_pg.run.fingerprints import Site
from dbos_pg.run.invoke import Invoke
from dbos_pg.run.middleware import AttemptInfo, InHooks
from dbos_pg.run.numbering import DurableCall
from dbos_pg.run.ownership import RunEnded
from dbos_pg.run.progress import Progress
from dbos_pg.run.run import Run


class _Counts(NamedTuple):
    step_id: int
    attempt: int
    max_attempts: int


class StepStatus(_Counts):
    """It also has `progress`: what an earlier attempt last reported, or None."""

    # Not a field, since programs unpack the three.
    progress: Any = None


class Asked(NamedTuple):
    """What the body asked for, and where. Its idempotency key comes from this."""

    call: DurableCall
    site: Site
    arguments: object


class InThread(Invoke):
    """Calls a plain `def`, which a task hands to a thread."""

    async def perform_async(self) -> Any:
        here = place.get()
        if here is None:
            result = await asyncio.to_thread(self.perform)
        else:
            context = contextvars.copy_context()

            def call() -> Any:
                here.check()
                return context.run(self.perform)

            result = await self._threads_of(here.run).promise(call).perform_async()
        # A lambda around a coroutine function is a `def` too.
        return await result if inspect.isawaitable(result) else result

    def _threads_of(self, run: Run) -> ThreadPool:
        return run.host.step_threads


class InNestedThread(InThread):
    def _threads_of(self, run: Run) -> ThreadPool:
        return run.host.nested_step_threads


class StepAttempt:
    """The effect of running the body, and the place of the code inside it."""

    def __init__(
        self, run: Run, asked: Asked, status: StepStatus, body: Effect, policy: Policy = ONCE
    ) -> None:
        name = asked.call.name
        self.run, self.asked, self.name, self.status = run, asked, name, status
        self.is_preemptible = policy.preemptible
        self.abandoned: Promise[bool] = Promise()
        if run.host.hooks.step:
            body = self._in_hooks(body)
        self.number, self.is_at_most_once = status.attempt, policy.at_most_once
        self.progress = Progress(run, asked.call, status.attempt, policy.progress_hint)
        self.started_at = self.progress.heard_at
        self._body: Effect = body
        if policy.preemptible or policy.timeout is not None or policy.stall_timeout is not None:
            self._body = Detached(name, body, policy, self.progress, self.abandoned)
        if run.trace is not None:
            self._body = run.trace.around_step(
                run, name, status.step_id, status.attempt, self._body
            )
        self.writes = itertools.count()
        self._task: asyncio.Task[Any] | None = None

    def __str__(self) -> str:
        return f"step {self.status.step_id} ({self.name!r}) of {self.run}"

    @property
    def call(self) -> DurableCall:
        return self.asked.call

    @property
    def yields_to_cancel(self) -> bool:
        return self.is_preemptible and not self.call.is_in_handler

    def check(self) -> None:
        self.run.check()
        if self.abandoned.is_settled:
            raise RunEnded(f"this attempt of {self} was abandoned")

    def perform(self) -> Any:
        outer = self._enter()
        try:
            self.run.check()
            return self._body.perform()
        except Exception:
            raise
        except BaseException as error:
            if self.abandoned.is_settled:
                self.run.check_interrupted(self.call)
            self._crash(error)
        finally:
            self._leave(outer)

    async def perform_async(self) -> Any:
        outer = self._enter()
        self._task = asyncio.current_task()
        try:
            self.run.check()
            return await self._body.perform_async()
        except Exception:
            raise
        except BaseException as error:
            if not self._comes_from_outside(error):
                self._crash(error)
            self.abandoned.resolve(True)
            raise
        finally:
            self._task = None
            self._leave(outer)

    def abandon(self) -> None:
        self.abandoned.resolve(True)
        if (task := self._task) is not None:
            call_on_loop(task.get_loop(), self._cancel)

    def _in_hooks(self, body: Effect) -> Effect:
        if isinstance(body, Outermost):
            # So that a hook finds the transaction that it is in.
            body.body = self._in_hooks(body.body)
            return body
        run, (step_id, number, _) = self.run, self.status
        names = run.workflow_id, run.definition.name, self.name
        describe = partial(AttemptInfo, *names, step_id, number, self.call.kind == "transaction")
        hooked = InHooks(run.host.hooks.step, describe, body)
        return InThread(hooked.perform, (), {}) if isinstance(body, InThread) else hooked

    def store_progress(self, *, is_last: bool) -> Write | None:
        return self.progress.store(is_last=is_last)

    def _crash(self, error: BaseException) -> NoReturn:
        """Nothing is recorded, so a body that caught this could not be replayed."""
        self.run.crash(error)
        self.run.stop_body()

    def _comes_from_outside(self, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError):
            return self._task is not None and self._task.cancelling() > 0
        if isinstance(error, KeyboardInterrupt):
            return asyncio.get_running_loop() is self.run.host.callers_loop
        return isinstance(error, GeneratorExit)

    def _cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _enter(self) -> contextvars.Token[Any]:
        self.run.attempts.add(self)
        return place.set(self)

    def _leave(self, outer: contextvars.Token[Any]) -> None:
        self.run.attempts.discard(self)
        place.reset(outer)
