"""What a run and its durable calls need of the process that they are in."""

import asyncio
from typing import Protocol

from dbos_pg.core.threads import ThreadPool
from dbos_pg.core.timers import Timers
from dbos_pg.db.engine import Engine
from dbos_pg.db.transactions import TransactionPools
from dbos_pg.db.writes import Item, Write, WriteSender
from dbos_pg.payloads import Formats
from dbos_pg.run.definition import Definition
from dbos_pg.run.middleware import Hooks


class HostedRun(Protocol):
    workflow_id: str


class Idler(Protocol):
    """A run that only waits."""

    @property
    def replay_cost(self) -> int: ...

    def unload(self) -> None: ...


class IdleSlots(Protocol):
    """Unloads idlers when their slots are needed."""

    def note_idler(self, idler: Idler) -> None: ...

    def forget_idler(self, idler: Idler) -> None: ...


class Host(Protocol):
    """A worker, or the stand-in that `dbos-pg check` replays on."""

    engine: Engine
    formats: Formats
    hooks: Hooks
    timers: Timers
    step_threads: ThreadPool
    # Apart, since the steps on those may be waiting for what a nested step's caller holds.
    nested_step_threads: ThreadPool
    transactions: TransactionPools
    callers_loop: asyncio.AbstractEventLoop | None
    # True if a run must end where its history does.
    only_replays: bool
    # True if what is doubtful is refused, and not just warned of.
    is_strict: bool

    @property
    def writer(self) -> WriteSender: ...

    def event_loop(self) -> asyncio.AbstractEventLoop:
        """The loop that async bodies and steps run on."""

    def slots_for(self, definition: Definition) -> IdleSlots: ...

    def start_here(self, definition: Definition, request: Item, write: Write) -> None:
        """Let a direct start run here if there is room. Call before submitting `write`."""

    def let_go(self, run: HostedRun, last_write: Write | None) -> None:
        """The run has ended. Submit its last write, if it has one."""
