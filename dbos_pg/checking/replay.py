"""Runs one body against its history, as a worker would, and judges how the run ends."""

import asyncio
import contextvars
from typing import NamedTuple

from dbos_pg.core.operations import Operation, drive
from dbos_pg.core.threads import start_thread
from dbos_pg.errors import UnknownSerialization
from dbos_pg.run.async_run import AsyncRun
from dbos_pg.run.body import run_body
from dbos_pg.run.run import Run


class Fault(NamedTuple):
    problem: str
    detail: str


def judge(run: Run, serialization: str | None, input: str | None, seconds: float) -> Fault | None:
    """A body that outlasts `seconds` is left on its thread, and stopped at its next call."""
    faults: list[Fault] = []

    def play() -> None:
        try:
            run.host.formats.get(serialization).load_input(input, run.definition.arguments)
        except UnknownSerialization as error:
            faults.append(Fault("unknown_serialization", str(error)))
        except Exception as error:
            faults.append(Fault("bad_input", str(error)))
        else:
            _play(run, run_body(run, serialization, input))

    start_thread("replay", play).join(seconds)
    if run.end(None):
        return (
            faults[0]
            if faults
            else Fault("too_slow", f"the replay did not end within {seconds:g} s")
        )
    return _fault_of(run)


def _play(run: Run, body: Operation[None]) -> None:
    async def on_loop(run: AsyncRun) -> None:
        is_over = asyncio.Event()
        asyncio.get_running_loop().call_soon(run.spawn, body, is_over.set)
        await is_over.wait()

    if isinstance(run, AsyncRun):
        asyncio.run(on_loop(run))
    else:
        contextvars.Context().run(drive, body)


def _fault_of(run: Run) -> Fault | None:
    """From the write that would have ended the run. It has none if it got to its next new call."""
    if run.last_write is None:
        return None
    item, error = run.last_write.item, f"{type(run.error).__name__}: {run.error}"
    if item.get("cause") == "crashed":
        return Fault("raises", f"the body raises {error}")
    if item.get("cause") in ("diverged", "parked", "handed_over"):
        return Fault(
            "diverged" if item["cause"] == "diverged" else "unreadable_step", item["reason"]
        )
    # With no history there was nothing to replay, and refusing an input is a body's right.
    if run.error and "aftermath_step_id" not in item and run.numbering.last_known_id >= 0:
        return Fault("raises", f"after its recorded steps, the body raises {error}")
    return None
