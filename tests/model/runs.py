"""What a run writes, under a token that is good or stale."""

from hypothesis import strategies as st

from tests.model.state import ACTIVE, NO_TIME_LIMIT, TIMER_MS, Step, Wait, Workflow
from tests.model.world import World, move, pick_from, picks, places, when_running
from tests.sql.engine import PARKED, call, item, verdicts

FAILED = '{"name":"Oops","message":""}'


class Runs(World):
    def write(self, run, function, **fields):
        [answer] = call(self.db, function, [item(run, **fields)])
        if answer.verdict == "done":
            self.sent.append((run, function, fields))
        return answer

    def act(self, run, act, step_id, **fields):
        return self.write(run, "perform_steps", act=act, name=act, step_id=step_id, **fields)

    def leave(self, run, function, **fields):
        answers = [self.write(run, function, **fields).verdict for _ in range(2)]
        assert answers == ["done", "fenced"], answers
        self.model.workflows[run.workflow_id].token = None

    def suspend(self, run, wait, *others, **fields):
        workflow = self.model.workflows[run.workflow_id]
        waits = [{"step_id": workflow.next_step, "kind": wait.kind, **fields}, *others]
        self.leave(run, "suspend_workflows", waits=waits)
        self.waited_for.add(fields.get("id"))
        # It may not know of its cancel, so it is woken to be told.
        workflow.wait = (
            Wait("cancel", workflow.deadline) if workflow.cancel == "requested" else wait
        )
        workflow.come_to_rest()

    def record(self, run, **outcome):
        workflow = self.model.workflows[run.workflow_id]
        step_id = workflow.next_step
        answer = self.write(run, "checkpoint_steps", step_id=step_id, name="step", **outcome)
        assert answer.verdict == "done"
        workflow.steps[step_id] = Step("step", outcome.get("output"))
        return step_id

    def end(self, run, **outcome):
        self.leave(run, "finish_workflows", **outcome)
        workflow = self.model.workflows[run.workflow_id]
        workflow.stop("ERROR" if "error" in outcome else "SUCCESS")
        workflow.output, workflow.ended_at = outcome.get("output"), self.model.now

    @move(when_running, pick=picks)
    def checkpoint(self, pick):
        run, _ = self.running(pick)
        again = item(run, step_id=self.record(run, output=self.unique()), name="step", output="0")
        answers = verdicts(self.db, "checkpoint_steps", again, again | {"name": "another"})
        assert answers == ["done", "taken"]

    @move(when_running, pick=picks, fails=st.booleans())
    def finish(self, pick, fails):
        run, _ = self.running(pick)
        outcome = {"error": FAILED} if fails else {"output": self.unique()}
        self.record(run, **outcome)
        self.end(run, **outcome)

    @move(when_running, pick=picks, cause=st.sampled_from(["handed_over", "crashed", "parked"]))
    def release(self, pick, cause):
        run, workflow = self.running(pick)
        self.leave(run, "release_workflows", cause=cause, reason="the model says so")
        if self.model.is_overdue(workflow):
            workflow.stop("CANCELLED")
        elif cause == "parked":
            workflow.stop(PARKED)
        elif cause == "crashed":
            workflow.attempts += 1
            workflow.wait = Wait("pause", self.model.now + TIMER_MS)

    @move(when_running, pick=picks)
    def require_format(self, pick):
        run, workflow = self.running(pick)
        if any(each.id == workflow.owner and each.log_format > 1 for each in self.workers):
            assert self.write(run, "perform_steps", act="require_format").verdict == "done"
            workflow.log_format = max(workflow.log_format, 2)

    @move(lambda self: len(self.runs) > len(self.live_runs()), pick=picks)
    def write_with_a_stale_token(self, pick):
        stale = [run for run in reversed(self.runs) if not self.model.holds(run)]
        # Those whose workflow is running again have most to spoil.
        rivals = [run for run in stale if run.workflow_id in self.model.having("PENDING")]
        run = pick_from(rivals or stale, pick)
        request = {"workflow_name": "job", "inputs": ["{}"], "queue_name": "jobs"}
        step = item(run, step_id=99, act="recv", name="recv", request=request, waits=[])
        step["input"] = "{}"
        answers = self.workers[0].write_everything(run)
        for function in (
            "perform_steps",
            "start_children",
            "suspend_workflows",
            "continue_workflows",
        ):
            answers.update(verdicts(self.db, function, step))
        assert answers == {"fenced"}, f"a stale token got {answers}"
        assert call(self.db, "read_history", *run) == []

    @move(lambda self: self.sent, pick=picks)
    def repeat_an_earlier_write(self, pick):
        run, function, fields = pick_from(self.sent[::-1], pick)
        [verdict] = verdicts(self.db, function, item(run, **fields))
        assert verdict == ("done" if self.model.holds(run) else "fenced"), verdict

    @move(when_running, pick=picks, place=places, awaits=st.booleans())
    def start_child(self, pick, place, awaits):
        run, workflow = self.running(pick)
        request = {"workflow_name": "job", "inputs": ["{}"]}
        request |= {"queue_name": place.queue, "partition_key": place.partition}
        request["inherits_deadline"] = True
        step_id = workflow.next_step
        [id] = self.write(run, "start_children", step_id=step_id, request=request).detail["ids"]
        workflow.steps[step_id] = Step("job", child=id)

        new = Workflow(
            place, next(self.numbers), parent=run.workflow_id, deadline=workflow.deadline
        )
        # After a rewind, the start finds the child that it made before.
        child = self.model.workflows.setdefault(id, new)
        assert child.parent == run.workflow_id, f"{id} is another's"
        is_unasked = child.cancel is None and child.status in (*ACTIVE, PARKED)
        if workflow.cancels_children and workflow.has_to_hear and is_unasked:
            self.counts["seen: cancel passed on"] += 1
            child.request_cancel(workflow.deadline, children=True)
        if awaits:
            self.suspend(run, Wait("outcome", id), id=id)

    @move(when_running, pick=picks, other=picks, kind=st.sampled_from(["outcome", "event"]))
    def wait_for_another(self, pick, other, kind):
        id, _ = self.existing(other)
        key = "e" if kind == "event" else None
        self.suspend(self.running(pick)[0], Wait(kind, id), id=id, key=key)

    @move(when_running, pick=picks)
    def sleep(self, pick):
        run, workflow = self.running(pick)
        answer = self.act(run, "sleep", workflow.next_step, duration_ms=TIMER_MS)
        wake_at = self.model.now + TIMER_MS
        assert (answer.verdict, answer.detail["wake_at"]) == ("waiting", wake_at)
        self.suspend(run, Wait("sleep", wake_at), wake_at=wake_at)
        workflow.steps[workflow.next_step] = Step("DBOS.sleep", until=wake_at)

    @move(when_running, pick=picks)
    def receive(self, pick):
        run, workflow = self.running(pick)
        step_id = workflow.next_step
        answer = self.act(run, "recv", step_id, topic="t")
        if workflow.unread:
            workflow.read[step_id] = workflow.unread.pop(0)
            workflow.steps[step_id] = Step("recv", workflow.read[step_id])
            assert answer.detail["output"] == workflow.steps[step_id].output
        else:
            assert answer.verdict == "waiting"
            self.suspend(run, Wait("message", run.workflow_id), id=run.workflow_id, key="t")
        workflow.steps[step_id + 1] = NO_TIME_LIMIT

    @move(when_running, pick=picks, other=picks)
    def send_from_a_workflow(self, pick, other):
        (run, workflow), (id, destination) = self.running(pick), self.existing(other)
        message = {"destination_id": id, "message": self.unique(), "topic": "t"}
        assert self.act(run, "send", workflow.next_step, messages=[message]).verdict == "done"
        workflow.steps[workflow.next_step] = Step("send")
        destination.unread.append(message["message"])

    @move(when_running, pick=picks)
    def set_event(self, pick):
        (run, workflow), value = self.running(pick), self.unique()
        answer = self.act(run, "set_event", workflow.next_step, key="e", value=value)
        assert answer.verdict == "done"
        workflow.steps[workflow.next_step] = Step("set_event", event=value)
