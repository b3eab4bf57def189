"""The short path, mixed with the full protocol on the same workflows."""

import json
from contextlib import contextmanager

import psycopg
import pytest
from hypothesis import strategies as st

from tests.model.runs import FAILED, Runs
from tests.model.state import NO_TIME_LIMIT, TIMER_MS, Place, Step, Wait, Workflow
from tests.model.workers import Workers
from tests.model.world import TIMER, Run, move, pick_from, picks
from tests.sql.engine import PARKED, call, value


@contextmanager
def refusal(sqlstate):
    with pytest.raises(psycopg.Error) as raised:
        yield
    assert raised.value.sqlstate == sqlstate, raised.value


def when_in_time(world):
    """A simple worker's writes are refused from the deadline on, before any sweep."""
    model = world.model
    return [run for run in world.live_runs() if not model.is_overdue(model.workflows[run[0]])]


class SimpleWorkers(Workers, Runs):
    def in_time(self, pick):
        run = pick_from(when_in_time(self), pick)
        return run, self.model.workflows[run.workflow_id]

    def note_suspension(self, workflow, wait):
        self.waited_for.add(wait.subject)
        workflow.token = None
        is_unaware = workflow.cancel == "requested"
        workflow.wait = Wait("cancel", workflow.deadline) if is_unaware else wait
        workflow.come_to_rest()

    @move(pick=picks, most=st.sampled_from([1, 3]))
    def take_simply(self, pick, most):
        worker = self.speaking(pick)
        taken = call(self.db, "take_workflows", worker.id, most, f"take{self.unique()}")
        assert len(taken) <= most
        for run, workflow in self.accept(worker, taken):
            steps = {step["step_id"]: step["name"] for step in run.steps}
            assert steps == {step_id: step.name for step_id, step in workflow.steps.items()}
            assert run.cancel_requested == (workflow.cancel is not None)

    @move(pick=picks)
    def keep_alive(self, pick):
        worker = self.speaking(pick)
        own = {
            run.workflow_id: run.token for run in self.runs if run.token.startswith(f"{worker.id}:")
        }
        states = {row.workflow_id: row.state for row in call(self.db, "keep_alive", worker.id, own)}
        self.follow()
        self.forget_the_dead()
        for id, token in own.items():
            assert (states[id] in ("held", "cancelling")) == self.model.holds(Run(id, token))

    @move(when_in_time, pick=picks, ending=st.sampled_from([None, None, "output", "error"]))
    def record_simply(self, pick, ending):
        (run, workflow), output = self.in_time(pick), self.unique()
        step_id = workflow.next_step
        if ending == "error":
            assert value(self.db, "fail_step", *run, step_id, "step", FAILED) is False
            output = None
        else:
            is_asked = value(self.db, "record_step", *run, step_id, "step", output)
            assert is_asked == (workflow.cancel is not None)
        workflow.steps[step_id] = Step("step", output)
        with refusal("DB005"):
            call(self.db, "record_step", *run, step_id, "step", "0")
        if ending:
            call(self.db, "finish_workflow", *run, **{ending: output or FAILED})
            workflow.stop("SUCCESS" if output else "ERROR")
            workflow.output, workflow.ended_at = output, self.model.now

    @move(when_in_time, pick=picks, cause=st.sampled_from(["handed_over", "yielded", "diverged"]))
    def release_simply(self, pick, cause):
        run, workflow = self.in_time(pick)
        call(self.db, "release_workflow", *run, "cancelled" if workflow.cancel else cause)
        workflow.token = None
        if workflow.cancel or cause == "diverged":
            workflow.stop("CANCELLED" if workflow.cancel else PARKED)

    @move(when_in_time, pick=picks)
    def sleep_simply(self, pick):
        run, workflow = self.in_time(pick)
        assert value(self.db, "sleep_step", *run, workflow.next_step, TIMER) is True
        wake_at = self.model.now + TIMER_MS
        self.note_suspension(workflow, Wait("sleep", wake_at))
        workflow.steps[workflow.next_step] = Step("DBOS.sleep", until=wake_at)

    @move(when_in_time, pick=picks)
    def receive_simply(self, pick):
        run, workflow = self.in_time(pick)
        step_id = workflow.next_step
        [answer] = call(self.db, "receive_step", *run, step_id, "t")
        if workflow.unread:
            message = workflow.read[step_id] = workflow.unread.pop(0)
            workflow.steps[step_id] = Step("DBOS.recv", message)
            assert answer == (False, False, json.loads(message))
        else:
            assert answer.is_suspended
            self.note_suspension(workflow, Wait("message", run.workflow_id))
        workflow.steps[step_id + 1] = NO_TIME_LIMIT

    @move(when_in_time, pick=picks)
    def call_a_child_simply(self, pick):
        run, workflow = self.in_time(pick)
        # Joining the child of before a rewind, and passing on a cancel, are start_child's to try.
        if workflow.cancel or any(each.parent == run[0] for each in self.model.workflows.values()):
            return
        [answer] = call(self.db, "call_step", *run, workflow.next_step, "job", queue_name="jobs")
        assert answer.is_suspended
        workflow.steps[workflow.next_step] = Step("job", child=answer.child_id)
        self.model.workflows[answer.child_id] = Workflow(
            Place("jobs"), next(self.numbers), parent=run.workflow_id, deadline=workflow.deadline
        )
        self.note_suspension(workflow, Wait("outcome", answer.child_id))

    @move(lambda self: len(self.runs) > len(when_in_time(self)), pick=picks)
    def write_simply_too_late(self, pick):
        run = pick_from([run for run in reversed(self.runs) if run not in when_in_time(self)], pick)
        for function, *more in [
            ("record_step", 99, "step"),
            ("fail_step", 99, "step", FAILED, 3),
            ("sleep_step", 99, TIMER),
            ("receive_step", 99),
            ("call_step", 99, "job"),
            ("finish_workflow",),
            ("release_workflow",),
        ]:
            with refusal("DB004"):
                call(self.db, function, *run, *more)
