"""Continuing as new, asking and replying, and cancels with a grace."""

import json

import psycopg
import pytest
from hypothesis import strategies as st

from tests.model.operators import Operators
from tests.model.runs import FAILED, Runs
from tests.model.state import (
    ACTIVE,
    HEARD_CANCEL,
    NO_REPLY,
    NO_TIME_LIMIT,
    STOPPED,
    TIMER_MS,
    Place,
    Request,
    Step,
    Wait,
)
from tests.model.workers import Workers
from tests.model.world import TIMER, move, pick_from, picks, rarely, when
from tests.sql.engine import PARKED, ids, value

# A key that a client made up holds for minutes, and any other for a day.
BRIEF = "dbos_pg:"
HOLDS_MS = {True: 300_000, False: 86_400_000}

endings = st.sampled_from(
    ["reply", "reply, continue", "continue", "reply, continue, age", "rewind"]
)


def able_runs(world):
    """Those whose workers know of these features."""
    able = [each.id for each in world.workers if each.log_format == 3]
    return [r for r in world.live_runs() if world.model.workflows[r.workflow_id].owner in able]


def unheard_runs(world):
    return [r for r in able_runs(world) if world.model.workflows[r.workflow_id].has_to_hear]


def cleaning_runs(world):
    return [r for r in able_runs(world) if world.model.workflows[r.workflow_id].has_heard]


def open_asks(world):
    return [
        (run, step_id, step.asked)
        for run in able_runs(world)
        for step_id, step in world.model.workflows[run.workflow_id].steps.items()
        if step.asked and step_id + 1 not in world.model.workflows[run.workflow_id].steps
    ]


def received_requests(world):
    return [
        (run, step_id, world.model.requests[message])
        for run in able_runs(world)
        for step_id, message in world.model.workflows[run.workflow_id].read.items()
        if message in world.model.requests
    ]


def succeeded_children(world):
    return [
        (run, step.child)
        for run in able_runs(world)
        for step in world.model.workflows[run.workflow_id].steps.values()
        if step.child in world.model.having("SUCCESS")
    ]


class LongLives(Workers, Runs, Operators):
    def able(self, pick):
        run = pick_from(able_runs(self), pick)
        return run, self.model.workflows[run.workflow_id]

    def claim_as(self, run):
        """Has the worker of a run claim, unless it is silent."""
        speaking = [each.id for each in self.workers if not each.is_silent]
        if (owner := run.token.partition(":")[0]) in speaking:
            self.claim_all_that_is_owed(pick=speaking.index(owner))

    # Continuing

    @move(able_runs, pick=picks, has_unheard=rarely)
    def continue_as_new(self, pick, has_unheard):
        (run, workflow), model = self.able(pick), self.model
        unheard = sorted(workflow.read)[-1:] if has_unheard else []
        used_up = model.used_up_children(run.workflow_id)
        self.leave(run, "continue_workflows", input="{}", unheard_step_ids=unheard)

        workflow.unread[:0] = [workflow.read.pop(step_id) for step_id in unheard]
        for request in model.requests_to(run.workflow_id):
            request.reply_step = None
            if request.message in workflow.read.values():
                request.answer = request.answer or NO_REPLY
                request.expires_at = model.now + HOLDS_MS[request.key.startswith(BRIEF)]
            elif model.has_come(request.expires_at) and not model.is_awaited(request):
                self.counts["seen: key expired"] += 1
                request.forget()
        workflow.continue_as_new()

        left = {row[0] for row in self.db.execute("select workflow_id from dbos.workflows")}
        # A wait for a child may have outlasted its waiter, and then keeps the child.
        assert left.isdisjoint(used_up) or self.waited_for.intersection(used_up), used_up
        for id in set(used_up) - left:
            self.counts["seen: child dropped"] += 1
            model.delete(id)

    @move(succeeded_children, pick=picks, continues=st.booleans())
    def collect_child(self, pick, continues):
        run, id = pick_from(succeeded_children(self), pick)
        workflow, output = self.model.workflows[run.workflow_id], self.model.workflows[id].output
        assert self.act(run, "await", workflow.next_step, child_id=id).detail["output"] == output
        workflow.steps[workflow.next_step] = Step("await", output, child=id)
        if continues:
            self.continue_as_new(pick=able_runs(self).index(run), has_unheard=False)

    @move(able_runs, pick=picks, is_asked=rarely)
    def have_a_child_succeed(self, pick, is_asked):
        run, workflow = self.able(pick)
        self.start_child(pick=self.live_runs().index(run), place=Place("jobs"), awaits=False)
        id = workflow.steps[workflow.next_step - 1].child
        if is_asked:
            self.submit(self.request_to(id, is_brief=False))
        self.claim_all_that_is_owed(pick=pick)
        for child in [each for each in self.live_runs() if each.workflow_id == id]:
            self.end(child, output=self.unique())
        self.collect_child(pick=0, continues=True)

    # Asking

    def new_request(self, other, is_brief):
        likely = [run.workflow_id for run in able_runs(self)] * 3
        return self.request_to(pick_from(likely + self.model.having(), other), is_brief)

    def request_to(self, id, is_brief):
        message = self.unique()
        self.model.requests[message] = Request(id, message, BRIEF * is_brief + message)
        return self.model.requests[message]

    def submit(self, request):
        arguments = request.workflow_id, request.message, "t", request.key
        assert {value(self.db, "submit_request", *arguments) for _ in range(2)} == {request.id}
        self.model.deliver(request)

    @move(when(), pick=picks, is_brief=st.booleans())
    def ask(self, pick, is_brief):
        self.submit(self.new_request(pick, is_brief))

    @move(lambda self: self.model.requests, pick=picks)
    def ask_again(self, pick):
        request = pick_from(list(self.model.requests.values()), pick)
        if request.workflow_id in self.model.workflows:
            self.submit(request)

    @move(able_runs, pick=picks, other=picks, is_brief=st.booleans(), waits=st.booleans())
    def ask_from_a_workflow(self, pick, other, is_brief, waits):
        self.ask_from(self.able(pick)[0], self.new_request(other, is_brief), waits)

    def ask_from(self, run, request, waits):
        workflow = self.model.workflows[run.workflow_id]
        step_id = workflow.next_step
        fields = {"subject_id": request.workflow_id, "message": request.message, "topic": "t"}
        fields |= {"act": "ask", "name": "DBOS.ask", "idempotency_key": request.key}
        assert self.write(run, "perform_steps", step_id=step_id, **fields).verdict == "done"
        workflow.steps[step_id] = Step("DBOS.ask", json.dumps(request.id), asked=request.message)
        self.model.deliver(request)
        if request.is_stored:
            request.asker = run.workflow_id
        if waits:
            self.look_for_reply(run, step_id + 1, request)

    @move(open_asks, pick=picks)
    def collect_reply(self, pick):
        run, step_id, message = pick_from(open_asks(self), pick)
        self.look_for_reply(run, step_id + 1, self.model.requests[message])

    def look_for_reply(self, run, step_id, request):
        model, workflow = self.model, self.model.workflows[run.workflow_id]
        id, expected = request.workflow_id, model.outcome_of(request)
        answer = self.act(run, "get_reply", step_id, subject_id=id, request_id=request.id)
        workflow.steps[step_id + 1] = NO_TIME_LIMIT

        shares_its_end = workflow.has_to_hear or model.is_overdue(workflow)
        if not expected or (
            shares_its_end and not request.answer and id in model.having("CANCELLED")
        ):
            assert answer.verdict == "waiting"
            end = {"step_id": step_id, "kind": "outcome", "id": id}
            self.suspend(run, Wait("reply", request.message), end, id=id, key=request.id)
        else:
            error = answer.detail["error"]
            assert (answer.detail["output"], error and json.loads(error)["name"]) == expected
            workflow.steps[step_id] = Step("get_reply", expected[0])

    @move(able_runs, pick=picks, asker=picks, rejects=rarely, then=endings)
    def be_asked_and_go_on(self, pick, asker, rejects, then):
        """Several moves in a row, since chance would seldom line them up."""
        run, workflow = self.able(pick)
        asking = pick_from([each for each in able_runs(self) if each != run] or [run], asker)
        request = self.request_to(run.workflow_id, is_brief=True)
        if asking == run:
            self.submit(request)
        else:
            self.ask_from(asking, request, waits=True)
            self.claim_as(run)
        while workflow.unread and self.model.holds(run):
            step_id = workflow.next_step
            self.receive(pick=self.live_runs().index(run))
        if not self.model.holds(run):
            return

        if "reply" in then:
            self.answer(run, step_id, request, rejects)
        if "continue" in then:
            self.continue_as_new(pick=able_runs(self).index(run), has_unheard=rejects)
        elif "rewind" in then:
            self.release(pick=self.live_runs().index(run), cause="parked")
            self.rewind(pick=self.model.having(*STOPPED).index(run.workflow_id), start=0)
        self.claim_as(run)
        if "age" in then and run.workflow_id in (able := ids(able_runs(self))):
            self.advance(2 * HOLDS_MS[True])
            self.continue_as_new(pick=able.index(run.workflow_id), has_unheard=False)
        self.collect_reply(pick=0)

    @move(received_requests, pick=picks, rejects=rarely)
    def reply(self, pick, rejects):
        self.answer(*pick_from(received_requests(self), pick), rejects)

    def answer(self, run, received_at, request, rejects):
        workflow = self.model.workflows[run.workflow_id]
        step_id, output = workflow.next_step, None if rejects else self.unique()
        fields = {"error": FAILED} if rejects else {"output": output}
        fields["request_step_id"] = received_at
        if request.reply_step is not None:
            self.counts["seen: second reply"] += 1
            with pytest.raises(psycopg.errors.InvalidParameterValue, match="has had its reply"):
                self.act(run, "reply", step_id, **fields)
            return
        self.counts["seen: replied"] += 1
        assert self.act(run, "reply", step_id, **fields).verdict == "done"
        workflow.steps[step_id] = Step("reply")
        request.reply_step = step_id
        request.answer = request.answer or (output, "Oops" if rejects else None)

    # Cancelling with a grace

    @move(when(), pick=picks, children=st.booleans(), timers=st.sampled_from([1, 5]))
    def request_cancel(self, pick, children, timers):
        model = self.model
        id = pick_from([run.workflow_id for run in able_runs(self)] + model.having(), pick)
        unfinished = model.having(*ACTIVE, PARKED)
        for _ in range(2):
            outcome = value(self.db, "request_cancel", id, timers * TIMER, children)
            assert outcome == ("requested" if id in unfinished else "already_finished")
        for member in model.family(id, children).intersection(unfinished):
            model.workflows[member].request_cancel(model.now + timers * TIMER_MS, children)

    @move(able_runs, pick=picks, then=st.sampled_from(["start", "sleep", "continue", "hear"]))
    def be_cancelled_and_go_on(self, pick, then):
        run, _ = self.able(pick)
        able, live = able_runs(self).index(run), self.live_runs().index(run)
        self.request_cancel(pick=able, children=True, timers=5)
        if then == "start":
            self.start_child(pick=live, place=Place("jobs"), awaits=False)
        elif then == "sleep":
            self.sleep(pick=live)
        elif then == "continue":
            self.continue_as_new(pick=able, has_unheard=False)
        self.claim_as(run)
        self.hear_cancel(pick=pick)

    @move(unheard_runs, pick=picks)
    def hear_cancel(self, pick):
        run = pick_from(unheard_runs(self), pick)
        workflow = self.model.workflows[run.workflow_id]
        fields = {"act": "hear_cancel", "name": HEARD_CANCEL, "step_id": workflow.next_step}
        assert self.write(run, "perform_steps", **fields).verdict == "done"
        workflow.steps[workflow.next_step] = Step(HEARD_CANCEL)
        workflow.cancel = "heard"

    @move(cleaning_runs, pick=picks)
    def end_clean_up(self, pick):
        run = pick_from(cleaning_runs(self), pick)
        self.leave(run, "release_workflows", cause="cancelled")
        self.model.workflows[run.workflow_id].stop("CANCELLED")
