"""All the moves together, with the beginning and the end of a sequence."""

import sys
from collections import Counter

import hypothesis
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, run_state_machine_as_test

from tests.model.long_lives import LongLives
from tests.model.producers import Producers
from tests.model.simple_workers import SimpleWorkers
from tests.model.state import ACTIVE, TIMER_MS
from tests.model.world import places, prepare

MOVES_A_SEQUENCE = 50


class Machine(Producers, LongLives, SimpleWorkers):
    @initialize(backlog=st.lists(places, min_size=4, max_size=7))
    def start_busy(self, backlog):
        self.launch(1)
        self.launch(3)
        for number, place in enumerate(backlog):
            policy = "reject" if number == 0 else None
            options = {"priority": None, "is_delayed": False, "has_timeout": number == 2}
            self.enqueue(number=number, place=place, policy=policy, **options)
        self.claim(pick=0, slots=2)
        self.claim(pick=1, slots=2)

    def teardown(self):
        # Hypothesis also ends a sequence with an exception when it runs out of choices.
        if not sys.exception() and self.workers:
            self.counts["sequences"] += 1
            with self.noting("drain", {}):
                self.drain()

    def drain(self):
        """Whatever the sequence left, one healthy worker finishes all that can run."""
        for worker in self.workers:
            self.silence(worker)
        worker = self.launch(3)
        for number in range(2 * len(self.model.having(*ACTIVE)) + 2):
            self.advance(2 * TIMER_MS)
            self.take_over(worker)
            self.keep_house()
            self.claim_all_that_is_owed(pick=0)
            for id, workflow in self.model.workflows.items():
                if workflow.wait == ("message", id):
                    self.send_to(id)
            if number == 0:
                self.write_with_a_stale_token(pick=0)
            for run in self.live_runs():
                if any(w.wait == ("event", run.workflow_id) for w in self.model.workflows.values()):
                    self.set_event(pick=self.live_runs().index(run))
                    # While its setter is unfinished, nothing else can wake the waiter.
                    self.claim_all_that_is_owed(pick=0)
                self.end(run, output="1")
            if not self.model.owed_to(worker):
                self.compare()
                return
        raise AssertionError(f"{self.model.owed_to(worker)} are held back for ever")


def explore(db, other, *, seed, sequences, shrinks=True, counts=None):
    """Raises a difference from the model, with the moves that led to it as a note."""
    prepare(db)
    counts, failures = Counter() if counts is None else counts, []
    chosen = settings(
        max_examples=sequences,
        stateful_step_count=MOVES_A_SEQUENCE,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink] if shrinks else [Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        print_blob=False,
    )

    @hypothesis.seed(seed)
    def machine():
        return Machine(db, other, counts, failures)

    try:
        run_state_machine_as_test(machine, settings=chosen)
    except BaseException:
        if not failures:
            raise
    if failures:
        failure, moves = min(failures, key=lambda each: len(each[1]))
        failure.__notes__ = ["after these moves:", *moves]
        raise failure
