"""Generated sequences of SQL calls, checked against a model after each one.

To search further, set STATE_MACHINE_EXAMPLES, which also makes the sequences differ between runs.
"""

import itertools
import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import psycopg
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.sql.engine import Worker, age_lease, call, enqueue, ids, item, rows, value, verdicts
from tests.support.clock import set_clock_offset

# The clock moves by whole hours, so the real time that a test takes never decides a timer.
TIMER_HOURS = 0.5
ACTIVE = ("DELAYED", "ENQUEUED", "PENDING")
# The limit of each queue and partition.
LIMITS = {("jobs", None): 1000, ("pair", None): 2, ("keyed", "x"): 1, ("keyed", "y"): 1}
FAILED = '{"name":"Oops","message":""}'

places = st.sampled_from(list(LIMITS))
picks = st.integers(0, 11)
rarely = st.sampled_from([False, False, True])


@dataclass
class Workflow:
    place: tuple
    status: str = "ENQUEUED"
    token: str | None = None
    parent: str | None = None
    deduplication_id: str | None = None
    has_timeout: bool = False
    deadline: float | None = None
    starts_at: float | None = None
    wait: tuple | None = None
    steps: set = field(default_factory=set)
    unread: list = field(default_factory=list)

    @property
    def next_step(self):
        return max(self.steps, default=-1) + 1

    def become(self, status):
        self.status = status
        self.token = self.deduplication_id = self.deadline = self.wait = None


def pick_from(candidates, pick):
    return candidates[pick % len(candidates)]


def when(*statuses):
    return precondition(lambda self: self.having(*statuses))


when_any = precondition(lambda self: self.model)
when_running = precondition(lambda self: self.live_runs())


class Engine(RuleBasedStateMachine):
    def __init__(self, db):
        super().__init__()
        self.db, self.model, self.runs, self.hour = db, {}, [], 0
        self.numbers = itertools.count()
        call(db, "delete_workflows", ids(rows(db, "select workflow_id from dbos.workflows")))
        db.execute("delete from dbos.worker_leases; delete from dbos.queue_turns")
        set_clock_offset(db, timedelta(0))
        self.workers = [self.new_worker(), self.new_worker()]

    def new_worker(self):
        return Worker(self.db, f"worker{next(self.numbers)}", lease="10 minutes")

    def having(self, *statuses):
        return [id for id, each in self.model.items() if not statuses or each.status in statuses]

    def holds(self, run):
        return run.workflow_id in self.model and self.model[run.workflow_id].token == run.token

    def live_runs(self):
        return [run for run in self.runs if self.holds(run)]

    def running(self, pick):
        run = pick_from(self.live_runs(), pick)
        return run, self.model[run.workflow_id]

    def family(self, id, with_children):
        children = [child for child, each in self.model.items() if each.parent == id]
        return {id}.union(*(self.family(child, True) for child in children if with_children))

    def has_come(self, hour):
        return hour is not None and hour <= self.hour

    def is_due(self, workflow):
        match workflow.wait:
            case ("sleep", hour):
                return self.has_come(hour)
            case ("message",):
                return bool(workflow.unread)
            case ("outcome", id):
                return id not in self.having(*ACTIVE)
        return True

    def suspend(self, run, workflow, modelled, **wait):
        waits = [{"step_id": workflow.next_step, "kind": modelled[0], **wait}]
        assert verdicts(self.db, "suspend_workflows", item(run, waits=waits)) == ["done"]
        workflow.token, workflow.wait = None, modelled

    def act(self, run, act, step_id, **fields):
        step = item(run, act=act, name=act, step_id=step_id, **fields)
        [answer] = call(self.db, "perform_steps", [step])
        return answer

    def follow_timers(self):
        """A timer that is due may fire in any call, and must in housekeeping."""
        statuses = dict(rows(self.db, "select workflow_uuid, status from dbos.workflow_status"))
        for id, workflow in self.model.items():
            if self.has_come(workflow.deadline) and statuses.get(id) == "CANCELLED":
                workflow.become("CANCELLED")
            elif workflow.status == "DELAYED" != statuses.get(id):
                assert self.has_come(workflow.starts_at)
                workflow.status = "ENQUEUED"

    @initialize(backlog=st.lists(places, min_size=3, max_size=6))
    def start_busy(self, backlog):
        for number, place in enumerate(backlog):
            self.enqueue(number, place, None, False, False, has_timeout=number == 2)
        self.claim(0)

    @rule(
        number=picks,
        place=places,
        key=st.sampled_from(["k", None]),
        joins=st.booleans(),
        is_delayed=rarely,
        has_timeout=rarely,
    )
    def enqueue(self, number, place, key, joins, is_delayed, has_timeout):
        id, (queue, partition) = f"w{number}", place
        key = None if partition else key
        options = {
            "queue_name": queue,
            "partition_key": partition,
            "deduplication_id": key,
            "duplication_policy": "return_existing" if key and joins else "reject",
            "delay": timedelta(hours=TIMER_HOURS) if is_delayed else None,
            "timeout": timedelta(hours=TIMER_HOURS) if has_timeout else None,
        }
        holders = [
            holder
            for holder, each in self.model.items()
            if key and (each.place, each.deduplication_id) == (place, key)
        ]
        if id in self.model or not holders:
            assert enqueue(self.db, id, **options) == id
            new = Workflow(place, deduplication_id=key, has_timeout=has_timeout)
            if is_delayed:
                new.status, new.starts_at = "DELAYED", self.hour + TIMER_HOURS
            self.model.setdefault(id, new)
        elif joins:
            assert [enqueue(self.db, id, **options)] == holders
        else:
            with pytest.raises(psycopg.errors.UniqueViolation) as refusal:
                enqueue(self.db, id, **options)
            assert [refusal.value.diag.message_detail] == holders

    @rule(pick=picks)
    def claim(self, pick):
        runs = pick_from(self.workers, pick).claim(claim_id=f"claim{next(self.numbers)}")
        self.follow_timers()
        for run in sorted(runs, key=lambda run: run.workflow_id):
            workflow = self.model[run.workflow_id]
            assert (workflow.status, workflow.token) in [("ENQUEUED", None), ("PENDING", None)]
            # Only a wait that has a subject may be woken needlessly.
            assert self.is_due(workflow) or workflow.wait[0] != "sleep"
            assert {step["step_id"] for step in run.history or []} == workflow.steps
            if workflow.has_timeout and workflow.deadline is None:
                workflow.deadline = self.hour + TIMER_HOURS
            workflow.status, workflow.token, workflow.wait = "PENDING", run.token, None
            self.runs.append(run)

        taken = Counter(self.model[id].place for id in self.having("PENDING"))
        assert all(taken[place] <= limit for place, limit in LIMITS.items()), "past a limit"
        for id, workflow in self.model.items():
            if workflow.status == "ENQUEUED":
                assert taken[workflow.place] == LIMITS[workflow.place], f"{id} was passed over"
            elif workflow.status == "PENDING" and not self.has_come(workflow.deadline):
                assert workflow.token or not self.is_due(workflow), f"{id} was not woken"

    @when_running
    @rule(pick=picks)
    def repeat_claim(self, pick):
        token = self.running(pick)[0].token
        again = call(self.db, "claim_workflows", *token.split(":"), 100)
        held = [run for run in self.live_runs() if run.token == token]
        assert sorted(ids(again)) == ids(held)

    @when_running
    @rule(pick=picks)
    def checkpoint(self, pick):
        run, workflow = self.running(pick)
        step_id = workflow.next_step
        for output in ("1", "2"):
            assert self.workers[0].checkpoint(run, step_id, output=output) == "done"
        assert self.act(run, "look", step_id).detail["output"] == "1"
        workflow.steps.add(step_id)

    @when_running
    @rule(pick=picks, fails=st.booleans())
    def finish(self, pick, fails):
        run, workflow = self.running(pick)
        outcome = {"error": FAILED} if fails else {"output": "1"}
        assert self.workers[0].checkpoint(run, workflow.next_step, **outcome) == "done"
        assert self.workers[0].finish(run, **outcome) == "done"
        workflow.steps.add(workflow.next_step)
        workflow.become("ERROR" if fails else "SUCCESS")

    @precondition(lambda self: len(self.runs) > len(self.live_runs()))
    @rule(pick=picks)
    def write_with_a_stale_token(self, pick):
        run = pick_from([run for run in reversed(self.runs) if not self.holds(run)], pick)
        request = {"workflow_name": "job", "inputs": ["{}"], "queue_name": "jobs"}
        step = item(run, step_id=99, act="recv", name="recv", request=request, waits=[])
        assert self.workers[0].write_everything(run) == {"fenced"}
        for function in ("perform_steps", "start_children", "suspend_workflows"):
            assert verdicts(self.db, function, step) == ["fenced"]

    @when_running
    @rule(pick=picks, place=places, awaits=st.booleans())
    def start_child(self, pick, place, awaits):
        run, workflow = self.running(pick)
        request = {"workflow_name": "job", "inputs": ["{}"]}
        request |= {"queue_name": place[0], "partition_key": place[1]}
        step = item(run, step_id=workflow.next_step, request=request)
        assert verdicts(self.db, "start_children", step, step) == ["done", "done"]
        child = f"{run.workflow_id}-{workflow.next_step}"
        self.model.setdefault(child, Workflow(place, parent=run.workflow_id))
        workflow.steps.add(workflow.next_step)
        if awaits:
            self.suspend(run, workflow, ("outcome", child), id=child)

    @when_running
    @rule(pick=picks, other=picks)
    def await_any_workflow(self, pick, other):
        subject = pick_from(self.having(), other)
        self.suspend(*self.running(pick), ("outcome", subject), id=subject)

    @when_running
    @rule(pick=picks)
    def sleep(self, pick):
        run, workflow = self.running(pick)
        answer = self.act(run, "sleep", workflow.next_step, duration_ms=TIMER_HOURS * 3_600_000)
        wait = ("sleep", self.hour + TIMER_HOURS)
        self.suspend(run, workflow, wait, wake_at=answer.detail["wake_at"])
        workflow.steps.add(workflow.next_step)

    @when_running
    @rule(pick=picks)
    def receive(self, pick):
        run, workflow = self.running(pick)
        step_id = workflow.next_step
        answer = self.act(run, "recv", step_id, topic="t")
        if workflow.unread:
            assert answer.detail["output"] == workflow.unread.pop(0)
            workflow.steps.add(step_id)
        else:
            assert answer.verdict == "waiting"
            self.suspend(run, workflow, ("message",), id=run.workflow_id, key="t")
        workflow.steps.add(step_id + 1)

    @when(*ACTIVE)
    @rule(pick=picks)
    def send(self, pick):
        id, message = pick_from(self.having(*ACTIVE), pick), str(next(self.numbers))
        for _ in range(2):
            call(self.db, "send_message", id, message, "t", message_id=message)
        self.model[id].unread.append(message)

    @when_any
    @rule(pick=picks, children=st.booleans())
    def cancel(self, pick, children):
        id = pick_from(self.having(), pick)
        expected = "cancelled" if self.model[id].status in ACTIVE else "already_finished"
        assert value(self.db, "cancel_workflow", id, children) == expected
        for member in self.family(id, children).intersection(self.having(*ACTIVE)):
            self.model[member].become("CANCELLED")

    @when_any
    @rule(pick=picks)
    def resume(self, pick):
        id = pick_from(self.having(), pick)
        has_outcome = id in self.having("SUCCESS", "ERROR")
        outcome = value(self.db, "resume_workflow", id)
        assert outcome == ("already_finished" if has_outcome else "resumed")
        if not has_outcome:
            self.model[id].become("ENQUEUED")

    @when("ERROR")
    @rule(pick=picks)
    def retry(self, pick):
        id = pick_from(self.having("ERROR"), pick)
        assert value(self.db, "retry_workflow", id) == "retried"
        self.model[id].steps.remove(max(self.model[id].steps))
        self.model[id].become("ENQUEUED")

    @when("SUCCESS", "ERROR", "CANCELLED")
    @rule(pick=picks, start=st.integers(0, 2))
    def rewind(self, pick, start):
        id = pick_from(self.having("SUCCESS", "ERROR", "CANCELLED"), pick)
        assert value(self.db, "rewind_workflow", id, start) == "rewound"
        workflow = self.model[id]
        workflow.steps, workflow.unread = workflow.steps & set(range(start)), []
        workflow.become("ENQUEUED")

    @when_any
    @rule(pick=picks, start=st.integers(0, 2))
    def fork(self, pick, start):
        id, fork = pick_from(self.having(), pick), f"fork{next(self.numbers)}"
        for _ in range(2):
            assert value(self.db, "fork_workflow", id, start, fork) == fork
        source = self.model[id]
        self.model[fork] = Workflow(source.place, steps=source.steps & set(range(start)))

    @when_any
    @rule(pick=picks, children=st.booleans())
    def delete(self, pick, children):
        id = pick_from(self.having(), pick)
        assert value(self.db, "delete_workflow", id, children) == "deleted"
        for member in self.family(id, children):
            del self.model[member]

    @rule(pick=picks)
    def lose_a_worker(self, pick):
        dead = self.workers.pop(pick % 2)
        age_lease(self.db, dead)
        self.workers[0].heartbeat()
        with pytest.raises(psycopg.Error, match="its lease has ended"):
            dead.claim()
        for run in self.live_runs():
            if run.token.startswith(f"{dead.id}:"):
                self.model[run.workflow_id].token = None
        self.workers.append(self.new_worker())

    @rule()
    def advance_the_clock(self):
        self.hour += 1
        set_clock_offset(self.db, timedelta(hours=self.hour))

    @rule()
    def keep_house(self):
        call(self.db, "keep_house", "shop")
        self.follow_timers()
        for workflow in self.model.values():
            assert not self.has_come(workflow.deadline)
            assert not (workflow.status == "DELAYED" and self.has_come(workflow.starts_at))

    @invariant()
    def matches_the_model(self):
        stored = self.db.execute(
            """select workflow_uuid, status, owner_xid, deduplication_id, parent_workflow_id,
                array(select function_id from dbos.operation_outputs step
                    where step.workflow_uuid = workflow.workflow_uuid order by 1),
                array(select message from dbos.notifications
                    where destination_uuid = workflow_uuid and not consumed order by arrival)
            from dbos.workflow_status workflow"""
        )
        assert {id: rest for id, *rest in stored} == {
            id: [w.status, w.token, w.deduplication_id, w.parent, sorted(w.steps), w.unread]
            for id, w in self.model.items()
        }
        assert rows(self.db, "select * from dbos.check_invariants()") == []

    def teardown(self):
        if sys.exception():
            return
        # Whatever the sequence left behind, the next claim must find all that can run.
        self.keep_house()
        self.claim(0)


def explore(db, **options):
    call(db, "register_queue", "jobs", application="shop")
    call(db, "register_queue", "pair", application="shop", concurrency=2)
    call(db, "register_queue", "keyed", application="shop", partition_concurrency=1)
    examples = os.environ.get("STATE_MACHINE_EXAMPLES")
    chosen = settings(
        max_examples=int(examples or 10),
        derandomize=not examples,
        stateful_step_count=40,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        **options,
    )
    run_state_machine_as_test(lambda: Engine(db), settings=chosen)


def test_any_sequence_of_calls_matches_the_model(db):
    explore(db)


def test_the_model_notices_when_tokens_are_not_compared(db):
    db.execute("""
        create or replace function dbos._is_held(p_status text, p_owner text, p_token text)
        returns boolean language sql immutable as $$ select p_status = 'PENDING' $$""")
    with pytest.raises(AssertionError) as failure:
        explore(db, phases=[Phase.generate])
    assert "write_with_a_stale_token" in "".join(failure.value.__notes__)
