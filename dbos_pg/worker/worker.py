"""Puts a worker's parts together, and starts and stops them."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from dbos_pg.core.threads import ThreadPool
from dbos_pg.core.timers import Timers
from dbos_pg.db.engine import Engine
from dbos_pg.db.listener import CONTROL, RESULTS
from dbos_pg.db.transactions import TransactionPools
from dbos_pg.db.writes import Item, Write
from dbos_pg.errors import NotLaunched
from dbos_pg.payloads import Formats
from dbos_pg.run.async_run import AsyncRun
from dbos_pg.run.body import run_body
from dbos_pg.run.definition import Definition, Key
from dbos_pg.run.history import History
from dbos_pg.run.host import HostedRun
from dbos_pg.run.middleware import Hooks
from dbos_pg.run.ownership import Attempt
from dbos_pg.run.run import Run
from dbos_pg.run.sync_run import SyncRun
from dbos_pg.tracing import trace_run
from dbos_pg.worker.config import Config
from dbos_pg.worker.dispatcher import Dispatcher
from dbos_pg.worker.housekeeper import Housekeeper
from dbos_pg.worker.lease import Lease
from dbos_pg.worker.long_steps import LongSteps
from dbos_pg.worker.owned_runs import OwnedRuns
from dbos_pg.worker.slots import Slots, TaskSlots, ThreadSlots
from dbos_pg.worker.writer import Writer

logger = logging.getLogger("dbos_pg")

# How long a shutdown waits to store the progress of the steps that it cuts off.
LAST_PROGRESS_SECONDS = 2


class Worker:
    only_replays = False

    def __init__(
        self,
        config: Config,
        definitions: Mapping[Key, Definition],
        engine: Engine,
        formats: Formats,
        hooks: Hooks,
        callers_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.config, self.definitions, self.is_strict = config, definitions, config.is_strict
        self.engine, self.formats, self.callers_loop = engine, formats, callers_loop
        self.hooks = hooks
        self.is_stopping = False
        self.owned_runs = OwnedRuns()
        self.timers = Timers()
        self.writer = Writer(engine.settings, config.patience, self.timers)
        self.threads = ThreadSlots(config.max_threads, self._on_vacancy)
        self.tasks = TaskSlots(config.max_tasks, self._on_vacancy, callers_loop)
        self.step_threads = ThreadPool("steps", config.max_threads)
        self.nested_step_threads = ThreadPool("nested steps", config.max_threads)
        self.transactions = TransactionPools(
            engine.settings, config.pool_size, engine.stall_detector
        )
        self.lease = Lease(
            config, engine.direct_settings, definitions, self.owned_runs, self.writer
        )
        self.dispatcher = Dispatcher(self, self.lease, self.owned_runs)
        self.housekeeper = Housekeeper(config, engine.settings, definitions, formats)

    def start(self) -> None:
        self.lease.start()
        self.engine.listener.subscribe(CONTROL, self._on_control)
        self.housekeeper.start()
        self.dispatcher.start()
        LongSteps(self.owned_runs, self.writer, self.timers).start()

    def stop(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        self.is_stopping = True
        try:
            for run in self.owned_runs.snapshot().runs.values():
                run.suspension.drain()
            self.dispatcher.stop()
            self.owned_runs.wait_until_empty(deadline - time.monotonic())
        finally:
            # Also after Ctrl-C, or the lease would go on being renewed for runs that nobody serves.
            self._close()

    def _close(self) -> None:
        self.dispatcher.stop()
        self.housekeeper.stop()
        overdue = self.owned_runs.snapshot().runs.values()
        attempts = [attempt for run in overdue for attempt in list(run.attempts)]
        for run in overdue:
            logger.warning("workflow %r outlasted the shutdown, and is fenced", run.workflow_id)
            run.abandon()
        _store_last_progress(attempts)
        self.writer.close()
        self.lease.retire()
        self.transactions.close()
        for part in (self.threads, self.tasks, self.step_threads, self.nested_step_threads):
            part.close(0.1 if overdue else 1)
        self.timers.close()

    def event_loop(self) -> asyncio.AbstractEventLoop:
        return self.tasks.event_loop()

    def slots_for(self, definition: Definition) -> Slots:
        return self.tasks if definition.is_async else self.threads

    def admit(self, definition: Definition, workflow_id: str, token: str, history: History) -> Run:
        run = (AsyncRun if definition.is_async else SyncRun)(
            self, definition, workflow_id, token, history
        )
        self.owned_runs.add(run)
        if self.is_stopping:
            run.hand_over()
        return run

    def start_body(
        self, run: Run, serialization: str | None, traceparent: str | None, input: str | None
    ) -> None:
        """Needs a slot that was taken for the run."""
        slots = self.slots_for(run.definition)
        if run.has_ended:
            slots.give_back()
            return
        run.trace = trace_run(self.config.application, traceparent)
        try:
            slots.start(run, run_body(run, serialization, input))
        except (RuntimeError, OSError) as error:
            # The process is out of threads or files, which must not end the thread that called.
            run.crash(error)
            slots.give_back()

    def start_here(self, definition: Definition, request: Item, write: Write) -> None:
        """Let a direct start run on this worker if it has room. Call before submitting `write`.

        The body starts whether or not anyone still waits for the write.
        """
        slots = self.slots_for(definition)
        if self.is_stopping or not slots.take():
            return
        claim = self.owned_runs.open_claim()
        request["worker_id"], request["claim_id"] = self.lease.worker_id, str(claim)

        def on_answer() -> None:
            detail = None if write.error else write.value[1]
            if detail and detail.get("token"):
                run = self.admit(definition, detail["ids"][0], detail["token"], History(detail))
                if detail["deadline_in_ms"] is not None:
                    run.expire_in(detail["deadline_in_ms"])
                self.start_body(
                    run, request["serialization"], request.get("traceparent"), request["inputs"][0]
                )
            else:
                slots.give_back()
            self.owned_runs.close_claim(claim)

        write.on_settled(on_answer)

    def let_go(self, run: HostedRun, last_write: Write | None) -> None:
        """The run's row is ours until its last write has been answered."""
        if last_write is None:
            self.owned_runs.remove(run)
            return

        def on_answer() -> None:
            self.owned_runs.remove(run)
            if last_write.error is None:
                if last_write.function in ("finish_workflows", "release_workflows"):
                    self.engine.watcher.hint(RESULTS, [run.workflow_id])
            elif not isinstance(last_write.error, NotLaunched):
                logger.error(
                    "workflow %r will be recovered, since its end could not be written: %s",
                    run.workflow_id,
                    last_write.error,
                )
            # A finish has a detail if it freed a slot under a limit.
            if last_write.function != "finish_workflows" or last_write.error or last_write.value[1]:
                self.dispatcher.poke()

        last_write.on_settled(on_answer)
        # Shedding a long history takes a while.
        self.writer.submit(last_write, may_wait=last_write.function == "continue_workflows")

    def _on_control(self, payload: str) -> None:
        if payload != "schedules":
            self.lease.check_now()
        if payload != "owners":
            self.housekeeper.poke()
        if payload == "clock":
            # A test has moved the database's clock, so every timer of ours is wrong.
            self.dispatcher.poke()
            for run in self.owned_runs.snapshot().runs.values():
                run.suspension.look_again()

    def _on_vacancy(self, slots: Slots) -> None:
        self.dispatcher.on_vacancy(slots)


def _store_last_progress(attempts: list[Attempt]) -> None:
    """Once they are abandoned and can report no more, and while their tokens still hold."""
    deadline = time.monotonic() + LAST_PROGRESS_SECONDS
    for write in [attempt.store_progress(is_last=True) for attempt in attempts]:
        if write is not None:
            with suppress(Exception):
                write.within(deadline - time.monotonic()).perform()
