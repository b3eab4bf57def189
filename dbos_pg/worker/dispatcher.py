"""Claims as many workflows as there are free slots, in one call for all queues."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Protocol

from dbos_pg.core.loops import waking_loops_once
from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call
from dbos_pg.db.engine import Engine
from dbos_pg.db.listener import WORK
from dbos_pg.db.reconnecting import Link
from dbos_pg.errors import WorkerUnknown
from dbos_pg.run.definition import Definition, Key
from dbos_pg.run.history import History
from dbos_pg.run.run import Run
from dbos_pg.worker.config import Config
from dbos_pg.worker.history_reader import HistoryReader
from dbos_pg.worker.lease import Lease
from dbos_pg.worker.owned_runs import OwnedRuns
from dbos_pg.worker.slots import Slots, TaskSlots, ThreadSlots
from dbos_pg.worker.writer import Writer

# After any sign of work the polls start this far apart and slow down. They find rows that were
# locked, or whose writers did not know that we had gone idle.
FIRST_PAUSE_SECONDS = 0.004
# Work is flowing when claims are this large. Polls then find it, and producers need not notify.
FLOWING_CLAIM = 8
IDLE_PAUSE_SECONDS = 0.016
# A claim has a fixed cost, so under a backlog it waits this long for a third of the slots.
GATHERING_SECONDS = 0.005


class Claimant(Protocol):
    """The worker, which runs what is claimed."""

    config: Config
    engine: Engine
    writer: Writer
    definitions: Mapping[Key, Definition]
    threads: ThreadSlots
    tasks: TaskSlots
    is_stopping: bool

    def slots_for(self, definition: Definition) -> Slots: ...

    def admit(
        self, definition: Definition, workflow_id: str, token: str, history: History
    ) -> Run: ...

    def start_body(
        self, run: Run, serialization: str | None, traceparent: str | None, input: str | None
    ) -> None: ...


class Dispatcher:
    def __init__(self, worker: Claimant, lease: Lease, owned_runs: OwnedRuns) -> None:
        self._worker, self._lease, self._owned_runs = worker, lease, owned_runs
        # What could not be recorded is better left to another worker.
        self._link = Link(
            "claim",
            worker.engine.settings,
            worker.config.patience,
            is_ready=worker.writer.can_write,
        )
        self._reader = HistoryReader(worker.engine.settings, worker.config.patience)
        self._thread = Repeater("dispatcher", self._dispatch)
        self._pause = FIRST_PAUSE_SECONDS
        self._kinds = {worker.slots_for(each) for each in worker.definitions.values()}
        # The slots that were the limit of the last claim.
        self._outrun: set[Slots] = set()
        self._awaits_vacancy = False
        self._gather_until = 0.0

    def start(self) -> None:
        if self._kinds:
            self._worker.engine.listener.subscribe(WORK, lambda payload: self.poke())
            self._thread.start()

    def poke(self) -> None:
        self._pause = FIRST_PAUSE_SECONDS
        self._thread.poke()

    def on_vacancy(self, slots: Slots) -> None:
        if slots in self._outrun and (self._awaits_vacancy or _is_worth_a_claim(slots)):
            self._awaits_vacancy = False
            self._thread.poke()

    def stop(self) -> None:
        self._thread.stop(timeout=0)
        self._link.close()
        self._thread.stop(timeout=1)
        self._reader.close()
        self._worker.engine.listener.set_wanted(WORK, False)

    def _dispatch(self) -> float | None:
        worker = self._worker
        if worker.is_stopping:
            return None
        backlogged = self._outrun
        remaining = self._gather_until - time.monotonic()
        if remaining > 0 and backlogged and not any(map(_is_worth_a_claim, backlogged)):
            return remaining
        self._outrun, self._awaits_vacancy = self._kinds, True
        room = {slots: slots.free for slots in self._kinds}
        asked = sum(room.values())
        if asked == 0:
            worker.engine.listener.set_wanted(WORK, False)
            return None
        self._awaits_vacancy = False
        try:
            # A poll that will probably find nothing must not keep direct starts from running here.
            for slots, wanted in room.items():
                slots.promised = wanted if slots in backlogged else 0
            advice_ms = self._claim(room)
        except WorkerUnknown:
            self._lease.check_now()
            return 0.1
        finally:
            for slots in room:
                slots.promised = 0
        self._outrun = {slots for slots, left in room.items() if left == 0}
        # The first vacancy starts the gathering.
        self._awaits_vacancy = True
        self._gather_until = time.monotonic() + GATHERING_SECONDS

        claimed = asked - sum(room.values())
        self._pause = FIRST_PAUSE_SECONDS if claimed else min(self._pause * 2, 60)
        if claimed >= FLOWING_CLAIM or self._pause >= IDLE_PAUSE_SECONDS:
            worker.engine.listener.set_wanted(WORK, not claimed)
        # Slots that came free during the claim did not poke.
        if any(slots.free for slots in self._outrun):
            return 0
        return min(self._pause, advice_ms / 1000)

    def _claim(self, room: dict[Slots, int]) -> int:
        """Start what is claimed, counting it off `room`. Gives the ms to the next claim."""
        worker = self._worker
        claim = self._owned_runs.open_claim()
        try:
            *rows, advice = self._link.call(
                Call(
                    "claim_workflows",
                    worker_id=self._lease.worker_id,
                    claim_id=str(claim),
                    sync_slots=room.get(worker.threads, 0),
                    async_slots=room.get(worker.tasks, 0),
                    with_advice=True,
                )
            )
            with waking_loops_once():
                for *row, traceparent, _ in rows:
                    workflow_id, token, *key, tag, input, deadline_in_ms, history = row
                    definition = worker.definitions[tuple(key)]
                    slots = worker.slots_for(definition)
                    room[slots] -= 1
                    run = worker.admit(definition, workflow_id, token, History(history))
                    if not slots.take(is_claimed=True):
                        # A direct start took the slot while the claim was in flight.
                        run.hand_over()
                        continue
                    if deadline_in_ms is not None:
                        run.expire_in(deadline_in_ms)
                    if run.history.is_paged:
                        self._reader.read(run, partial(worker.start_body, run, tag, traceparent))
                    else:
                        worker.start_body(run, tag, traceparent, input)
        finally:
            self._owned_runs.close_claim(claim)
        return 1000 if advice[-1] is None else int(advice[-1])


def _is_worth_a_claim(slots: Slots) -> bool:
    return slots.free * 3 >= slots.size
