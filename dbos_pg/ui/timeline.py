"""A page of a workflow's calls, placed in time and in lanes."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from dbos_pg.ui import plots
from dbos_pg.ui.previews import Preview, outcome_preview, preview
from dbos_pg.ui.store import NEVER, Row
from dbos_pg.ui.wording import status

# A call's start is worked back from how long it took, so one that follows another can seem to begin
# just before that ended.
_SLACK = timedelta(milliseconds=2)


@dataclass(frozen=True)
class Line:
    """A row of dbos.explain_timeline. One that starts a child lasts as long as the child."""

    call: Row
    state: str
    start: datetime | None
    duration: timedelta | None
    span: plots.Span | None
    payload: Preview | None
    progress: Preview | None


@dataclass(frozen=True)
class Lane:
    """One task's calls. Those that it had under way at once are on separate tracks."""

    task: str | None
    tracks: list[list[Line]]


@dataclass(frozen=True)
class Timeline:
    lines: list[Line]
    lanes: list[Lane]
    extent: timedelta

    @property
    def is_concurrent(self) -> bool:
        return sum(len(lane.tracks) for lane in self.lanes) > 1


def lay_out(calls: list[Row], now: datetime) -> Timeline:
    times = [_times(call, now) for call in calls]
    first = min((start for start, _ in filter(None, times)), default=now)
    last = max((end for _, end in filter(None, times)), default=now)
    lines = [
        Line(
            call,
            _state(call),
            time[0] if time else None,
            time[1] - time[0] if time else None,
            plots.span(*time, first, last) if time else None,
            outcome_preview(call) if call.error or call.detail is None else None,
            preview(call.progress, call.progress_bytes),
        )
        for call, time in zip(calls, times, strict=True)
    ]
    by_task: dict[str | None, list[Line]] = {}
    for line in lines:
        by_task.setdefault(line.call.task, []).append(line)
    lanes = [Lane(task, _tracks(by_task[task])) for task in sorted(by_task, key=_task_order)]
    return Timeline(lines, lanes, last - first)


def _tracks(lines: list[Line]) -> list[list[Line]]:
    tracks: list[list[Line]] = [[]]
    free_from = [datetime.min.replace(tzinfo=NEVER.tzinfo)]
    for line in lines:
        if line.start is None or line.duration is None:
            continue
        free = next((n for n, end in enumerate(free_from) if end <= line.start + _SLACK), None)
        if free is None:
            tracks.append([line])
            free_from.append(line.start + line.duration)
        else:
            tracks[free].append(line)
            free_from[free] = line.start + line.duration
    return tracks


def _task_order(task: str | None) -> list[tuple[int, str]]:
    """The body, then 0.2 before 0.10."""
    return [] if task is None else [(len(part), part) for part in task.split(".")]


def _times(call: Row, now: datetime) -> tuple[datetime, datetime] | None:
    end = call.completed_at
    if _starts_child(call):
        end = call.child_completed_at or now
    elif call.state in ("waiting", "sleeping", "running", "backing_off", "retrying"):
        end = now
    start = call.started_at or end
    return None if end is None or NEVER in (start, end) else (start, max(start, end))


def _state(call: Row) -> str:
    if call.state != "succeeded":
        return "error" if call.state == "failed" else str(call.state)
    if _starts_child(call):
        return status(call.child_status)
    return "builtin" if call.kind == "builtin" else "success"


def _starts_child(call: Row) -> bool:
    # Official SDKs store no kind.
    is_start = call.kind == "child" or (call.kind is None and not call.name.startswith("DBOS."))
    return is_start and call.child_status is not None
