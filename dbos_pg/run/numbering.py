"""Gives each durable call its step id and its record, or finds that the code has changed.

A call is known by its task and its number in that task. Step ids are one counter for the workflow,
but a replay looks records up by the call, so no task can get another's result by running first.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from dbos_pg.db.writes import Item
from dbos_pg.run.history import SLEEP, CutOff, History, Recorded
from dbos_pg.run.scheduler.tasks import Lane


class Diverged(Exception):
    """The body does not make the calls that were recorded."""


class DurableCall:
    """One numbered call. A join or a `start_many` has `count` ids, and a record for each."""

    count: int
    # The record that holds its outcome, and all the records of a call with several.
    recorded: Recorded | None = None
    parts: Mapping[int, Recorded] = MappingProxyType({})
    failures = 0
    # Undoes what it recorded, if the body cancelled it too late to stop that.
    undo: Item | None = None
    # Shared by the branches of a `select_step`.
    race: "Race | None" = None
    # If so, it is recorded even if cancelled, and no other call starts until then.
    goes_first = False
    former_names: Sequence[str] = ()
    # True if the body made it while cleaning up, so that a cancel with a grace lets it run.
    is_in_handler = False

    def __init__(self, step_id: int, name: str, kind: str, lane: Lane, number: int) -> None:
        self.step_id, self.name, self.kind = step_id, name, kind
        self.lane, self.number = lane, number

    def item(self, offset: int = 0, /, **fields: Any) -> Item:
        fields["step_id"], fields["name"] = self.step_id + offset, self.name
        if self.lane.path is not None or self.number != self.step_id:
            fields["task"], fields["call_number"] = self.lane.path, self.number + offset
        return fields

    def describe(self) -> list[Any]:
        return [self.step_id, self.name, self.kind, self.lane.path, self.number]


class Race:
    """Calls that take turns to write an outcome. The first that has one keeps the turn."""

    def __init__(self, calls: list[DurableCall]) -> None:
        self.calls, self.turn = calls, asyncio.Lock()
        for call in calls:
            call.race = self


class Numbering:
    def __init__(self, history: History, outstanding: Iterable[list[Any]] = ()) -> None:
        """`outstanding` are the calls that the body is known to have made, recorded or not."""
        self._history = history
        self.main = Lane()
        self.next_step_id = 0
        self._known = history.failing | history.records
        # No new call may start until the body has made these again.
        self.uncalled = set(history.records)
        for step_id, name, kind, task, number in outstanding:
            call = Recorded(step_id, name, kind, task=task, call_number=number)
            self._known.setdefault(step_id, call)
            self.uncalled.add(step_id)
        # Workers of format 1 left no frontier, so a wait may be all that is known of its call.
        self._only_waited = history.waits.keys() - self._known if history.format == 1 else set()
        for step_id in self._only_waited:
            self._known[step_id] = Recorded(step_id, history.waits[step_id].names[0], "builtin")
        self._ids = {_identity(each): step_id for step_id, each in self._known.items()}
        self._cut_off = dict(history.cut_off)
        cut_off_ids = (each.step_id for each in self._cut_off.values())
        self.last_known_id = max((-1, *self._known, *history.cancelled, *cut_off_ids))
        # Records that hold no outcome for the body to hear.
        self.disregarded: set[int] = set()

    @property
    def has_more(self) -> bool:
        return self.next_step_id <= self.last_known_id

    def name_at_next(self, lane: Lane) -> str | None:
        step_id = self._ids.get((lane.path, lane.calls))
        return None if step_id is None else self._known[step_id].name

    def first_uncalled(self) -> Recorded:
        return self._known[min(self.uncalled)]

    def first_missed(self) -> Recorded | None:
        """The first call that an earlier run is known to have made, and that this one has not."""
        return self._known[min(self._known)] if self._known else None

    def displaced_by(self, call: DurableCall) -> CutOff | None:
        """Another step that was cut off where `call` now is, and so would get a new key."""
        if not self._cut_off:
            return None
        was = self._cut_off.pop((call.lane.path, call.number), None)
        return was if was and {call.name, *call.former_names}.isdisjoint(was.names) else None

    def take_missed_cut_off(self) -> CutOff | None:
        """Only the last call counts. An earlier one may have been cancelled, now sooner."""
        for place, each in self._cut_off.items():
            if each.step_id == self.last_known_id:
                return self._cut_off.pop(place)
        return None

    def take(
        self, lane: Lane, name: str, kind: str, count: int, has_timer: bool, former: Sequence[str]
    ) -> DurableCall:
        """A wait with a timer takes a second id, at which the time to give up is recorded."""
        number, width = lane.calls, count + has_timer
        lane.calls += width
        step_id = self._find(lane.path, number, width) if self._ids else self.next_step_id
        self.next_step_id = max(self.next_step_id, step_id + width)
        call = DurableCall(step_id, name, kind, lane, number)
        call.count, call.former_names = count, former
        if self._known:
            self._match(call, has_timer)
        return call

    def _find(self, path: str | None, number: int, width: int) -> int:
        for offset in range(width):
            if (step_id := self._ids.get((path, number + offset))) is not None:
                return step_id - offset
        # The tasks have run in another order than before if this passes over anything.
        step_id = self.next_step_id
        if step_id in self._only_waited:
            return step_id
        while not self._known.keys().isdisjoint(range(step_id, step_id + width)):
            step_id += 1
        return step_id

    def _match(self, call: DurableCall, has_timer: bool) -> None:
        records, step_id = self._history.records, call.step_id
        for offset in range(call.count):
            self._claim(call, offset, call.name, call.kind)
        if has_timer:
            self._claim(call, 1, SLEEP, "builtin")
            records.pop(step_id + 1, None)
        if call.count == 1:
            call.recorded = records.pop(step_id, None)
            if step_id in self._history.failing:
                call.failures = self._history.failing[step_id].failures or 0
            return
        ids = range(step_id, step_id + call.count)
        parts = call.parts = {each: records.pop(each) for each in ids if each in records}
        self.disregarded.update(parts)
        is_refused = call.kind == "child" and any(each.error for each in parts.values())
        if len(parts) == call.count or is_refused:
            call.recorded = max(parts.values(), key=_order_of_writing)
            self.disregarded.discard(call.recorded.step_id)

    def _claim(self, call: DurableCall, offset: int, name: str, kind: str) -> None:
        step_id = call.step_id + offset
        if (known := self._known.get(step_id)) is None:
            return
        is_own = self._ids.pop((call.lane.path, call.number + offset), None) == step_id
        is_named = known.name == name or known.name in call.former_names
        if step_id in self._only_waited:
            # A wait does not say which task made it.
            is_own, is_named = True, name in self._history.waits[step_id].names
            self._ids.pop((None, step_id), None)
        if not is_own or not is_named or (known.kind or kind) != kind:
            raise Diverged(
                f"step {step_id} was recorded as {known.name!r} ({known.kind or 'step'})"
                f"{in_task(known.task)}, and is now {name!r} ({kind}){in_task(call.lane.path)}"
            )
        del self._known[step_id]
        self.uncalled.discard(step_id)


def in_task(path: str | None) -> str:
    return "" if path is None else f" in task {path}"


def _identity(known: Recorded) -> tuple[str | None, int]:
    return known.task, known.step_id if known.call_number is None else known.call_number


def _order_of_writing(record: Recorded) -> tuple[int, int, int]:
    return record.position or 0, record.completed_at or 0, record.step_id
