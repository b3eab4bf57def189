"""What an operator does to workflows and queues."""

from hypothesis import strategies as st

from tests.model.state import ACTIVE, STOPPED, Workflow
from tests.model.world import World, move, picks, when
from tests.sql.engine import PARKED, call, value

start_steps = st.sampled_from([0, 1, 2])


class Operators(World):
    @move(when(), pick=picks, children=st.booleans())
    def cancel(self, pick, children):
        id, _ = self.existing(pick)
        unfinished = self.model.having(*ACTIVE, PARKED)
        outcome = value(self.db, "cancel_workflow", id, children)
        assert outcome == ("cancelled" if id in unfinished else "already_finished")
        for member in self.model.family(id, children).intersection(unfinished):
            self.model.workflows[member].stop("CANCELLED")

    @move(when(), pick=picks, only_stopped=st.booleans())
    def resume(self, pick, only_stopped):
        id, workflow = self.existing(pick)
        outcome = value(self.db, "resume_workflow", id, only_stopped=only_stopped)
        if workflow.status in ("SUCCESS", "ERROR"):
            assert outcome == "already_finished"
        elif only_stopped and workflow.status in ACTIVE:
            assert outcome == "not_stopped"
        else:
            assert outcome == "resumed"
            workflow.requeue()

    @move(when("ERROR"), pick=picks)
    def retry(self, pick):
        id, workflow = self.existing(pick, "ERROR")
        assert value(self.db, "retry_workflow", id) == "retried"
        del workflow.steps[max(workflow.steps)]
        # Timers that the failure cut short start afresh.
        workflow.steps = {n: s for n, s in workflow.steps.items() if s.until <= workflow.ended_at}
        workflow.requeue()

    @move(when(*STOPPED), pick=picks, start=start_steps)
    def rewind(self, pick, start):
        id, workflow = self.existing(pick, *STOPPED)
        assert value(self.db, "rewind_workflow", id, start) == "rewound"
        had_heard = workflow.has_heard
        workflow.steps, workflow.unread = workflow.steps_before(start), []
        workflow.read = {n: message for n, message in workflow.read.items() if n < start}
        for request in self.model.requests_to(id):
            if request.expires_at is None and request.message not in workflow.read.values():
                request.forget()
            elif request.reply_step not in workflow.steps:
                request.reply_step = None
        if workflow.cancel and had_heard and not workflow.has_heard:
            workflow.cancel = "requested_at_rest"
        if not (start or workflow.generation or workflow.cancel):
            workflow.log_format = 1
        workflow.requeue()

    @move(when(), pick=picks, start=start_steps)
    def fork(self, pick, start):
        (id, source), fork = self.existing(pick), f"fork{self.unique()}"
        for _ in range(2):
            assert value(self.db, "fork_workflow", id, start, fork) == fork
        self.model.workflows[fork] = Workflow(
            source.place,
            next(self.numbers),
            steps=source.steps_before(start),
            log_format=source.log_format if start else 1,
            earlier_event=source.earlier_event,
            has_begun=source.has_begun,
        )

    @move(when(), pick=picks, children=st.booleans())
    def delete(self, pick, children):
        id, _ = self.existing(pick)
        assert value(self.db, "delete_workflow", id, children) == "deleted"
        for member in self.model.family(id, children):
            self.model.delete(member)

    @move(concurrency=st.sampled_from([1, 2, 3]))
    def change_a_limit(self, concurrency):
        call(self.db, "update_queue", "pair", concurrency=concurrency)
        self.model.queues["pair"].concurrency = concurrency

    @move(name=st.sampled_from(["jobs", "keyed"]))
    def pause_or_resume_a_queue(self, name):
        queue = self.model.queues[name]
        call(self.db, "resume_queue" if queue.is_paused else "pause_queue", name)
        queue.is_paused = not queue.is_paused
