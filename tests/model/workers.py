"""What workers do to get and keep work, and how they come and go."""

import psycopg
import pytest
from hypothesis import strategies as st

from tests.model.state import TIMER_MS, Place, Workflow
from tests.model.world import LEASE, Run, World, move, pick_from, picks, rarely, when, when_running
from tests.sql.engine import age_lease, call, ids, rows

# Housekeeping and the delivery of signals are bounded, so they may take several passes.
MOST_PASSES = 10

formats = st.sampled_from([3, 1, 2, 3])


def recorded(history, log_format):
    """The name and output of each step, from a history of either format."""
    if log_format == 1:
        return {step["step_id"]: (step["name"], step["output"]) for step in history or ()}
    return {step[0]: (step[1], step[3]) for step in history.get("steps") or ()}


class Workers(World):
    def speaking(self, pick):
        return pick_from([each for each in self.workers if not each.is_silent], pick)

    def check_history(self, history, log_format, workflow):
        steps = {
            step_id: (name, None if name == "DBOS.sleep" else output)
            for step_id, (name, output) in recorded(history, log_format).items()
        }
        expected = {step_id: step[:2] for step_id, step in workflow.steps.items()}
        assert steps == expected, f"the history is {steps}, and not {expected}"
        if log_format > 1:
            told = history.get("generation") or 0, history.get("cancel")
            assert told == (workflow.generation, workflow.cancel)

    def claim_for(self, worker, slots, busy=None):
        claimed = worker.claim(slots, claim_id=f"claim{self.unique()}")
        assert len(claimed) <= slots
        for run, workflow in self.accept(worker, claimed, busy):
            self.check_history(run.history, worker.log_format, workflow)
        return claimed

    def accept(self, worker, claimed, busy=None):
        """Checks that the worker may have these, and yields each before the model gives it."""
        model = self.model
        self.follow()
        for run in sorted(claimed, key=lambda run: model.workflows[run.workflow_id].rank):
            id, workflow = run.workflow_id, model.workflows[run.workflow_id]
            assert workflow.status in ("ENQUEUED", "PENDING"), f"{id} is {workflow.status}"
            assert workflow.token is None, f"{id} has an owner"
            assert workflow.log_format <= worker.log_format, f"{id} has a later format"
            assert not model.is_overdue(workflow), f"{id} is past its deadline"
            assert not workflow.must_be_parked, f"{id} is past max_recovery_attempts"
            assert model.has_room(workflow, worker.id), f"{id} is past a limit"
            # Only a sleep may not be woken needlessly.
            assert model.is_due(workflow) or workflow.wait.kind != "sleep", f"{id} woke early"
            if workflow.status == "ENQUEUED":
                assert not any(
                    each.log_format <= worker.log_format
                    and not model.is_overdue(each)
                    and each is not busy
                    for each in model.ahead_of(workflow)
                ), f"{id} is out of order"
            yield run, workflow

            self.counts[f"seen: claimed in format {worker.log_format}"] += 1
            if workflow.wait:
                self.counts[f"seen: woken from {workflow.wait.kind}"] += 1
            model.own(workflow, run.token)
            self.runs.append(Run(id, run.token))

    def beat(self, worker, reported=()):
        """Gives the state of each run, or None if the worker has been judged dead."""
        try:
            return worker.heartbeat(*reported)
        except psycopg.Error as error:
            if error.sqlstate != "DB003" or not worker.is_silent:
                raise
            return None
        finally:
            self.follow()

    def forget_the_dead(self):
        listed = {id for (id,) in rows(self.db, "select worker_id from dbos.workers")}
        for worker in [each for each in self.workers if each.id not in listed]:
            assert worker.is_silent, f"{worker.id} was judged dead within its lease"
            assert not self.model.owned_by(worker.id)
            self.workers.remove(worker)
            self.gone.append(worker)

    def silence(self, worker):
        age_lease(self.db, worker, 2 * LEASE)
        worker.is_silent = worker.has_lapsed = True

    def take_over(self, judge):
        self.beat(judge)
        self.forget_the_dead()
        if not judge.has_lapsed:
            assert not any(each.is_silent for each in self.workers), "the dead were not judged"

    @move(pick=picks, slots=st.sampled_from([1, 2, 3]))
    def claim(self, pick, slots):
        self.claim_for(self.speaking(pick), slots)

    @move(pick=picks)
    def claim_all_that_is_owed(self, pick):
        worker = self.speaking(pick)
        for _ in range(MOST_PASSES):
            self.claim_for(worker, 100)
            owed = self.model.owed_to(worker)
            suspects = [id for id in owed if self.is_suspect(id)]
            if owed == suspects:
                self.counts["seen: held back"] += len(suspects)
                return
        raise AssertionError(f"{owed} were passed over, or not woken")

    @move(when_running, pick=picks)
    def repeat_claim(self, pick):
        run, workflow = self.running(pick)
        if any(each.id == workflow.owner and not each.is_silent for each in self.workers):
            again = call(self.db, "claim_workflows", *run.token.split(":"), 100)
            held = [each for each in self.live_runs() if each.token == run.token]
            assert sorted(ids(again)) == sorted(ids(held))

    @move(when_running, pick=picks)
    def read_history(self, pick):
        run, workflow = self.running(pick)
        [page] = call(self.db, "read_history", *run)
        self.check_history(page.history, 2, workflow)

    @move(pick=picks)
    def start_directly(self, pick):
        worker, id = self.speaking(pick), f"direct{self.unique()}"
        [token] = {worker.start(id, claim_id=id)["token"] for _ in range(2)}
        self.model.workflows[id] = Workflow(Place(None), next(self.numbers))
        self.model.own(self.model.workflows[id], token)
        self.runs.append(Run(id, token))

    @move(pick=picks, forgets=rarely)
    def heartbeat(self, pick, forgets):
        worker, model = pick_from(self.workers, pick), self.model
        # A worker knows only its latest run of a workflow.
        own = {run.workflow_id: run for run in self.runs if run.token.startswith(f"{worker.id}:")}
        states = self.beat(worker, () if forgets else own.values())
        if states is None:
            return
        worker.is_silent = False
        self.forget_the_dead()
        for id, run in own.items():
            if model.holds(run):
                state = "cancelling" if model.workflows[id].has_to_hear else "held"
                assert states[id] == ("unreported" if forgets else state)
            else:
                assert states.get(id) in ([None] if forgets else ["lost", "expired"])

    @move(lambda self: sum(not each.is_silent for each in self.workers) > 1, pick=picks)
    def fall_silent(self, pick):
        self.silence(self.speaking(pick))

    @move(pick=picks, log_format=formats, times=st.sampled_from([1, 1, 2, 4]))
    def die_and_restart(self, pick, log_format, times):
        worker = self.speaking(pick)
        for _ in range(times):
            self.silence(worker)
            worker = self.launch(log_format)
            self.take_over(worker)
            self.claim_for(worker, 4)

    @move(pick=picks, log_format=formats)
    def retire(self, pick, log_format):
        worker = self.speaking(pick)
        for _ in range(2):
            call(self.db, "retire_worker", worker.id)
        for workflow in self.model.owned_by(worker.id):
            workflow.token = None
        self.workers.remove(worker)
        self.gone.append(worker)
        self.launch(log_format)

    @move(lambda self: self.gone, pick=picks)
    def return_from_the_dead(self, pick):
        worker = pick_from(self.gone, pick)
        for attempt in (worker.claim, worker.heartbeat):
            with pytest.raises(psycopg.Error) as refusal:
                attempt()
            assert refusal.value.sqlstate == "DB003"

    @move(when(), pick=picks, worker_pick=picks)
    def work_around_a_busy_row(self, pick, worker_pick):
        (id, workflow), worker = self.existing(pick), self.speaking(worker_pick)
        with self.other.transaction():
            self.other.execute(
                "select from dbos.workflow_status where workflow_uuid = %s for update", [id]
            )
            if workflow.token:
                assert worker.write_everything(Run(id, workflow.token)) == {"busy"}
            self.beat(worker)
            call(self.db, "keep_house", "shop")
            self.follow()
            assert id not in ids(self.claim_for(worker, 3, busy=workflow))
        self.forget_the_dead()

    @move()
    def advance_the_clock(self):
        self.advance(2 * TIMER_MS)

    @move()
    def keep_house(self):
        model = self.model
        for _ in range(MOST_PASSES):
            call(self.db, "keep_house", "shop")
            self.follow()
            late = [
                id
                for id, each in model.workflows.items()
                if model.is_overdue(each)
                or (each.status == "DELAYED" and model.has_come(each.starts_at))
            ]
            if not late:
                return
        raise AssertionError(f"{late} were not expired, or not released")
