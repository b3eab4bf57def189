"""Idempotency keys: the same each time that a call runs, and never another call's.

A key comes from the call's place: its task, its number and its name. After a retry or a rewind a
call may come to another place, as a payout comes to that of a refund. So each key is noted with the
fingerprint of its call. That call takes it along, and a new one gets a variant of its place's key.
"""

import logging
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from dbos_pg.db.writes import Item
from dbos_pg.run.fingerprints import Fingerprint

logger = logging.getLogger("dbos_pg")

# Changing this would change the keys of steps that are in flight across an upgrade.
_NAMESPACE = uuid.UUID("6f1c0c0e-5b7a-4f0b-9d55-2f6a7b1de3a4")
# A task, a call number, and the step's name, which is empty where the body itself asks.
Place: TypeAlias = tuple[str | None, int, str]


class Issued(NamedTuple):
    place: Place
    variant: int
    # What the key is made from.
    origin: str
    call: Fingerprint
    is_forgotten: bool


class Keys:
    def __init__(self, workflow_id: str, generation: int, notes: list[dict[str, Any]]) -> None:
        self._workflow_id = workflow_id
        self._prefix = f"generation {generation} " if generation else ""
        self._given: dict[Place, str] = {}
        self._notes = [_read(each) for each in notes]
        self._taken = {each.origin for each in self._notes if not each.is_forgotten}
        self._index({})

    def _index(self, new_labels: dict[str, str]) -> None:
        self._at: dict[Place, list[Issued]] = defaultdict(list)
        # By label and line, and then by data.
        self._from: dict[tuple[str, str], dict[str, list[Issued]]] = defaultdict(dict)
        self._new_labels = new_labels
        for note in self._notes:
            task, number, label = note.place
            each = note._replace(place=(task, number, new_labels.get(label, label)))
            self._at[each.place].append(each)
            self._from[each.place[2], each.call.line].setdefault(each.call.data, []).append(each)

    def issue(
        self, place: Place, identify: Callable[[], Fingerprint], former_names: Sequence[str] = ()
    ) -> tuple[str, Item | None]:
        """Gives the key and, the first time, a note of it."""
        if (key := self._given.get(place)) is not None:
            return key, None
        if any(self._new_labels.get(each) != place[2] for each in former_names):
            self._index(self._new_labels | dict.fromkeys(former_names, place[2]))
        call, earlier = identify(), self._at.get(place, [])
        same = self._same_call(place, call, earlier)
        if same is not None and same.place == place:
            variant = same.variant
        else:
            # Variant 0 is the key that a place has in format 1.
            variant = max((each.variant + 1 for each in earlier), default=int(same is not None))
        # A run that was cut off before the rename may have used a key, and left no note of it.
        unrenamed = (*place[:2], former_names[-1]) if former_names else place
        origin = _origin_of(unrenamed, variant) if same is None else same.origin
        if same is None and any(self._is_doubtful(each, call) for each in earlier):
            logger.warning(
                "workflow %r has been retried or rewound, and %s now has other values than it "
                "had, so it gets another idempotency key",
                self._workflow_id,
                f"step {place[2]!r}" if place[2] else "a caller of idempotency_key()",
            )
        self._taken.add(origin)
        name = f"{self._prefix}{origin}:{self._workflow_id}"
        key = self._given[place] = str(uuid.uuid5(_NAMESPACE, name))
        note: Item = dict(zip(("task", "call_number", "label"), place, strict=True))
        note["variant"], note["fingerprint"] = variant, call._asdict()
        if origin != _origin_of(place, variant):
            note["origin"] = origin
        return key, note

    def _same_call(self, place: Place, call: Fingerprint, earlier: list[Issued]) -> Issued | None:
        # One that was not forgotten was made before the cut, so this is the same call again.
        if kept := [each for each in earlier if not each.is_forgotten]:
            return kept[-1]
        line = self._from.get((place[2], call.line), {})
        alike = line.get(call.data, [])
        # Where the data tells the turns of a loop apart, whatever else has changed is beside it.
        is_telling = len(line) > 1 and _is_one_call(alike)
        for each in chain(reversed(earlier), alike):
            is_same = each.call.line == call.line and (
                each.call.values == call.values or (is_telling and each.call.data == call.data)
            )
            if is_same and each.origin not in self._taken:
                return each
        free = (each for each in reversed(earlier) if each.origin not in self._taken)
        return next((each for each in free if self._is_changed_call(each, call)), None)

    def _is_changed_call(self, earlier: Issued, call: Fingerprint) -> bool:
        """A line may have been edited, and an argument may be a fresh token."""
        was = earlier.call
        if was.line != call.line and was.code == call.code:
            return False
        if was.is_at_cut:
            return True
        # The failure may have decided what was called, and with what.
        if was.after_failure or call.after_failure:
            return False
        line = self._from[earlier.place[2], was.line]
        is_loop = not _is_one_call(each for alike in line.values() for each in alike)
        return was.values == call.values or (was.line == call.line and not is_loop)

    def _is_doubtful(self, earlier: Issued, call: Fingerprint) -> bool:
        return earlier.call.line == call.line and earlier.origin not in self._taken


def _is_one_call(notes: Iterable[Issued]) -> bool:
    origins = (each.origin for each in notes)
    first = next(origins, None)
    return all(origin == first for origin in origins)


def _origin_of(place: Place, variant: int) -> str:
    task, number, label = place
    origin = f"{number} {label!r}" if label else f"before {number}"
    return f"task {task} variant {variant} {origin}" if task is not None or variant else origin


def _read(note: dict[str, Any]) -> Issued:
    place, variant = (note["task"], note["call_number"], note["label"]), note["variant"]
    call = Fingerprint._make(map(note["fingerprint"].get, Fingerprint._fields))
    origin = note["origin"] or _origin_of(place, variant)
    return Issued(place, variant, origin, call, note["is_forgotten"])
