"""Whether a body is in an `except` or `finally` block, or is leaving a `with` block."""

import dis
import sys
from collections import Counter
from collections.abc import Container
from types import CodeType, FrameType

from dbos_pg.run.invoke import Invoke
from dbos_pg.run.scheduler.tasks import Stepper

# The frames below these are the worker's, or those of whoever runs the loop.
_BELOW_BODY = id(Invoke.perform.__code__), id(Stepper._step.__code__)
_NO_NEXT = ("RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_MOST_KNOWN = 4096
# By id, since hashing code reads all of it. Holding the code keeps its id from being reused.
_known: dict[int, tuple[CodeType, Container[int]]] = {}


def is_cleaning_up(frame: FrameType | None = None) -> bool:
    """A caller who knows the body's frame saves the walk through ours."""
    if sys.exception() is not None:
        return True
    frame = frame or sys._getframe(1)
    while frame is not None and (key := id(frame.f_code)) not in _BELOW_BODY:
        _, offsets = _known.get(key) or _learn(frame.f_code)
        if frame.f_lasti in offsets:
            return True
        frame = frame.f_back
    return False


def _learn(code: CodeType) -> tuple[CodeType, Container[int]]:
    offsets: Container[int] = _in_finally(code) if code.co_exceptiontable else ()
    if code.co_name in ("__exit__", "__aexit__"):
        offsets = range(len(code.co_code))
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    return _known.setdefault(id(code), (code, offsets))


def _in_finally(code: CodeType) -> set[int]:
    """The offsets of the calls in `finally` blocks.

    Such a block is compiled twice, and only an error leads to its second copy.
    """
    instructions = list(dis.get_instructions(code))
    index_at = {each.offset: index for index, each in enumerate(instructions)}
    reached: set[int] = set()
    ahead = [0, *(n for n, each in enumerate(instructions) if each.opname == "END_ASYNC_FOR")]
    while ahead:
        if (index := ahead.pop()) in reached or index == len(instructions):
            continue
        reached.add(index)
        each = instructions[index]
        if each.opcode in dis.hasjrel:
            ahead.append(index_at[each.argval])
        if each.opname == "RETURN_GENERATOR" or not each.opname.startswith(_NO_NEXT):
            ahead.append(index + 1)
    calls = [
        (index in reached, (each.opname, each.positions))
        for index, each in enumerate(instructions)
        if each.opname in ("PRECALL", "SEND") or each.opname.startswith("CALL")
    ]
    copies = Counter(call for _, call in calls)
    places = {call[1] for is_plain, call in calls if not is_plain and copies[call] > 1}
    # Entering an `async with` has the position of leaving it.
    places -= {each.positions for each in instructions if each.opname == "WITH_EXCEPT_START"}
    # A frame may point into the cache that follows an instruction.
    return {2 * unit for unit, place in enumerate(code.co_positions()) if place in places}
