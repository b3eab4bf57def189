"""What the engine should hold, and what it owes. Nothing here touches the database."""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from tests.sql.engine import PARKED

ACTIVE = ("DELAYED", "ENQUEUED", "PENDING")
STOPPED = ("SUCCESS", "ERROR", "CANCELLED", PARKED)
# The length of every delay, timeout, sleep and rate period.
TIMER_MS = 1_800_000
MAX_RECOVERY_ATTEMPTS = 1
HEARD_CANCEL = "DBOS.cancelRequested"
# An answer is an output and an error's name.
NO_REPLY = (None, "NoReply")


class Place(NamedTuple):
    queue: str | None
    partition: str | None = None


class Wait(NamedTuple):
    kind: str
    # A workflow's id, or an instant.
    subject: str | int


class Step(NamedTuple):
    name: str
    output: str | None = None
    # What it set the workflow's event to.
    event: str | None = None
    # The workflow that it started or awaited.
    child: str | None = None
    # The message of the request that it made.
    asked: str | None = None
    # When a sleep ends.
    until: float = 0


NO_TIME_LIMIT = Step("DBOS.sleep", until=inf)


@dataclass
class Request:
    workflow_id: str
    message: str
    key: str
    is_stored: bool = False
    answer: tuple[str | None, str | None] | None = None
    reply_step: int | None = None
    asker: str | None = None
    expires_at: int | None = None

    @property
    def id(self):
        return f"{self.key}::{self.workflow_id}"

    def forget(self):
        self.is_stored = False
        self.answer = self.reply_step = self.asker = self.expires_at = None


@dataclass
class Queue:
    concurrency: int | None = None
    worker_concurrency: int | None = None
    partition_concurrency: int | None = None
    rate_limit: int | None = None
    is_paused: bool = False
    starts: list[int] = field(default_factory=list)


@dataclass
class Workflow:
    place: Place
    arrival: int
    priority: int | None = None
    status: str = "ENQUEUED"
    token: str | None = None
    parent: str | None = None
    deduplication_id: str | None = None
    has_timeout: bool = False
    deadline: int | None = None
    starts_at: int | None = None
    wait: Wait | None = None
    log_format: int = 1
    output: str | None = None
    ended_at: int | None = None
    attempts: int = 0
    deaths: int = 0
    shared_deaths: int = 0
    steps: dict[int, Step] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    # The messages that this generation has taken, by step.
    read: dict[int, str] = field(default_factory=dict)
    generation: int = 0
    earlier_event: str | None = None
    has_begun: bool = False
    cancel: str | None = None
    cancels_children: bool = False

    @property
    def next_step(self):
        return max(self.steps, default=-1) + 1

    @property
    def owner(self):
        return self.token and self.token.partition(":")[0]

    @property
    def rank(self):
        return self.priority or 0, self.arrival

    @property
    def event(self):
        values = [step.event for _, step in sorted(self.steps.items()) if step.event]
        return values[-1] if values else self.earlier_event

    @property
    def has_to_hear(self):
        return self.cancel not in (None, "heard")

    @property
    def has_heard(self):
        return any(step.name == HEARD_CANCEL for step in self.steps.values())

    @property
    def may_be_suspect(self):
        return self.deaths >= 2

    @property
    def may_be_parked(self):
        # It takes two deaths to become a suspect, and a third on trial to be blamed.
        excused = self.shared_deaths if self.deaths < 3 else 0
        return self.attempts - excused - 1 > MAX_RECOVERY_ATTEMPTS

    @property
    def must_be_parked(self):
        return self.attempts - self.shared_deaths - 1 > MAX_RECOVERY_ATTEMPTS

    def steps_before(self, step_id):
        return {id: step for id, step in self.steps.items() if id < step_id}

    def stop(self, status):
        self.status = status
        self.token = self.deduplication_id = self.wait = None

    def requeue(self):
        if self.status not in ACTIVE:
            self.deduplication_id = None
        if self.status not in (*ACTIVE, PARKED):
            self.cancel, self.cancels_children = None, False
        self.status = "ENQUEUED"
        self.deadline = self.cancel and self.deadline
        self.token = self.wait = self.output = None
        self.attempts = self.deaths = self.shared_deaths = 0

    def come_to_rest(self):
        if self.cancel == "requested":
            self.cancel = "requested_at_rest"

    def continue_as_new(self):
        self.earlier_event, self.steps, self.read = self.event, {}, {}
        self.generation, self.log_format = self.generation + 1, 3
        self.attempts, self.deaths, self.shared_deaths = 1, 0, 0
        self.come_to_rest()

    def request_cancel(self, until, children):
        is_suspended = self.wait is not None and self.wait.kind != "pause"
        if self.cancel is None:
            self.cancel = "heard" if self.has_heard else "requested"
            if is_suspended or not self.has_begun:
                self.come_to_rest()
        if is_suspended:
            self.wait = Wait("cancel", until)
        if self.status == "DELAYED":
            self.status = "ENQUEUED"
        self.deadline, self.log_format = min(self.deadline or until, until), 3
        self.cancels_children |= children


class Model:
    def __init__(self, now):
        self.now = now
        self.workflows: dict[str, Workflow] = {}
        # By their messages.
        self.requests: dict[str, Request] = {}
        self.queues = {
            "jobs": Queue(),
            "pair": Queue(concurrency=2),
            "each": Queue(worker_concurrency=1),
            "keyed": Queue(partition_concurrency=1),
            "rated": Queue(rate_limit=2),
        }

    def having(self, *statuses):
        return [
            id for id, each in self.workflows.items() if not statuses or each.status in statuses
        ]

    def holds(self, run):
        workflow = self.workflows.get(run.workflow_id)
        return workflow is not None and workflow.token == run.token

    def owned_by(self, worker_id):
        return [each for each in self.workflows.values() if each.owner == worker_id]

    def family(self, id, with_children):
        children = [child for child, each in self.workflows.items() if each.parent == id]
        return {id}.union(*(self.family(child, True) for child in children if with_children))

    def delete(self, id):
        del self.workflows[id]
        for request in self.requests_to(id):
            request.forget()

    def requests_to(self, id):
        return [r for r in self.requests.values() if r.workflow_id == id and r.is_stored]

    def deliver(self, request):
        if not request.is_stored and request.workflow_id in self.having(*ACTIVE, PARKED):
            request.is_stored = True
            self.workflows[request.workflow_id].unread.append(request.message)

    def outcome_of(self, request):
        """None while an answer may still come."""
        may_come = request.is_stored and request.workflow_id in self.having(*ACTIVE, PARKED)
        return request.answer or (None if may_come else NO_REPLY)

    def is_awaited(self, request):
        if request.asker not in self.having(*ACTIVE, PARKED):
            return False
        steps = self.workflows[request.asker].steps
        return any(s.asked == request.message and n + 1 not in steps for n, s in steps.items())

    def used_up_children(self, id):
        """The descendants that go with a workflow's history."""
        parent, found = self.workflows[id], []
        generation = f"{parent.generation}." if parent.generation else ""
        for step_id, step in parent.steps.items():
            child = step.child
            users = [
                (user, each.name)
                for user, workflow in self.workflows.items()
                for each in workflow.steps.values()
                if child and each.child == child
            ]
            if (
                child == f"{id}-{generation}{step_id}"
                and step.name == "job"
                and child in self.workflows
                and set(users) == {(id, "job"), (id, "await")}
                and self.family(child, True).isdisjoint(self.having(*ACTIVE, PARKED))
                and all(request.asker == id for request in self.requests_to(child))
            ):
                found += [child, *self.used_up_children(child)]
        return found

    def has_come(self, instant):
        return instant is not None and instant <= self.now

    def is_overdue(self, workflow):
        return workflow.status in (*ACTIVE, PARKED) and self.has_come(workflow.deadline)

    def is_due(self, workflow):
        match workflow.wait:
            case ("sleep" | "pause", instant):
                return self.has_come(instant)
            case ("message", _):
                return bool(workflow.unread)
            case ("event", id):
                return id in self.workflows and self.workflows[id].event is not None
            case ("outcome", id):
                return id not in self.having(*ACTIVE, PARKED)
            case ("reply", message):
                return self.outcome_of(self.requests[message]) is not None
        return True

    def has_room(self, workflow, worker_id):
        """Whether the limits of its queue let this worker claim it."""
        queue = self.queues.get(workflow.place.queue, Queue())
        running = [
            each
            for each in self.workflows.values()
            if each.status == "PENDING" and each.place.queue == workflow.place.queue
        ]
        counts = [(queue.worker_concurrency, sum(each.owner == worker_id for each in running))]
        # One that is PENDING has its slot under the other limits.
        if workflow.status == "ENQUEUED":
            counts += [
                (0 if queue.is_paused else None, 0),
                (queue.concurrency, len(running)),
                (queue.partition_concurrency, sum(e.place == workflow.place for e in running)),
                (queue.rate_limit, sum(at + TIMER_MS >= self.now for at in queue.starts)),
            ]
        return all(limit is None or count < limit for limit, count in counts)

    def ahead_of(self, workflow):
        return [
            each
            for each in self.workflows.values()
            if each.status == "ENQUEUED"
            and each.place == workflow.place
            and each.rank < workflow.rank
        ]

    def owed_to(self, worker):
        """The workflows that a worker with free slots must get."""
        return [
            id
            for id, each in self.workflows.items()
            if each.status in ("ENQUEUED", "PENDING")
            and each.token is None
            and each.log_format <= worker.log_format
            and self.is_due(each)
            and not self.is_overdue(each)
            and self.has_room(each, worker.id)
            and not (each.status == "ENQUEUED" and each.place.partition and self.ahead_of(each))
        ]

    def own(self, workflow, token):
        if workflow.status == "ENQUEUED":
            workflow.attempts += 1
            self.queues.get(workflow.place.queue, Queue()).starts.append(self.now)
        if workflow.has_timeout and workflow.deadline is None:
            workflow.deadline = self.now + TIMER_MS
        workflow.status, workflow.token, workflow.wait = "PENDING", token, None
        workflow.has_begun = True
