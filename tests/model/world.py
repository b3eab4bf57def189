"""A database beside its model: what every kind of move shares, and the check after each."""

import functools
import itertools
import json
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from tests.model.state import MAX_RECOVERY_ATTEMPTS, TIMER_MS, Model, Place
from tests.sql.engine import PARKED, Worker, call, ids, rows

TIMER = timedelta(milliseconds=TIMER_MS)
# Leases use the real clock, so one ends only when a move ages it.
LEASE = timedelta(days=100)

picks = st.sampled_from(range(12))
rarely = st.sampled_from([False, False, False, True])
places = st.sampled_from(
    [Place(queue) for queue in ("jobs", "jobs", "pair", "each", "rated")]
    + [Place("keyed", partition) for partition in "xy"]
)

# It moves only when told, so that a sequence does the same on a machine of any speed.
_CLOCK = """
    create or replace function dbos._now_ms() returns bigint
    language sql as $$ select current_setting('model.now')::bigint $$"""

_OBSERVED = """
    select
        workflow_id, status, case when status = 'PENDING' then executor_id end as owner, attempts,
        deduplication_id, parent_id, output::text,
        (extract(epoch from deadline) * 1000)::bigint as deadline,
        array(
            select json_build_array(step_id, name, case when name <> 'DBOS.sleep' then output end)
            from dbos.steps where steps.workflow_id = workflows.workflow_id order by step_id
        ) as steps,
        array(
            select message from dbos.notifications
            where destination_uuid = workflow_id and not consumed order by arrival
        ) as unread,
        generation,
        (select cancel_state from dbos.workflow_status where workflow_uuid = workflow_id) as cancel
    from dbos.workflows"""

_ANSWERS = """
    select output, nullif(error::json ->> 'name', 'TimeoutError')
    from unnest(%s::text[], %s::text[]) with ordinality as asked (workflow_id, id, number),
        dbos.request_outcome(workflow_id, id)
    order by number"""


class Run(NamedTuple):
    workflow_id: str
    token: str


class Member(Worker):
    def __init__(self, db, worker_id, log_format):
        job = {"name": "job", "max_recovery_attempts": MAX_RECOVERY_ATTEMPTS}
        super().__init__(db, worker_id, workflows=[job], lease=LEASE, log_format=log_format)
        self.log_format = log_format
        # Its lease has ended, so any other may judge it dead.
        self.is_silent = False
        # It has been silent, so it may abstain from judging.
        self.has_lapsed = False
        self.shares_its_death = False


def prepare(db):
    db.execute(_CLOCK)
    # It never goes back, since a queue's rate outlasts the workflows that spent it.
    db.execute(
        "select set_config('model.now',"
        " coalesce(current_setting('model.now', true), '1800000000000'), false)"
    )
    # A call that waits where it should not is a failure.
    db.execute("set lock_timeout = '30s'")


def pick_from(candidates, pick):
    return candidates[pick % len(candidates)]


def move(applies=lambda world: True, /, **strategies):
    """A rule that is followed by a check, and does nothing where it does not apply.

    With a precondition, what Hypothesis draws would depend on choices that the engine is free to
    make either way, which Hypothesis reports as a failure.
    """

    def decorate(function):
        @functools.wraps(function)
        def checked(self, **named):
            if applies(self):
                self.counts[f"move: {function.__name__}"] += 1
                with self.noting(function.__name__, named):
                    function(self, **named)
                    self.compare()

        return rule(**strategies)(checked)

    return decorate


def when(*statuses):
    return lambda world: world.model.having(*statuses)


def when_running(world):
    return world.live_runs()


class World(RuleBasedStateMachine):
    def __init__(self, db, other, counts: Counter, failures: list):
        super().__init__()
        self.db, self.other, self.counts, self.failures = db, other, counts, failures
        self.moves: list[str] = []
        self.numbers = itertools.count(1)
        self.model = Model(int(rows(db, "show model.now")[0][0]))
        self.runs: list[Run] = []
        # Writes that were done, any of which may arrive again.
        self.sent: list[tuple[Run, str, dict]] = []
        # The workflows that a wait has ever named.
        self.waited_for: set[str] = set()
        self.workers: list[Member] = []
        self.gone: list[Member] = []
        self._empty_the_database()

    def _empty_the_database(self):
        db = self.db
        self.advance(2 * TIMER_MS)
        call(db, "delete_workflows", ids(rows(db, "select workflow_id from dbos.workflows")))
        db.execute("select dbos.retire_worker(worker_id) from dbos.workers")
        call(db, "keep_house", "shop")
        # These, and the order of their rows, decide which queue and which partition goes first.
        db.execute("select setseed(0); truncate dbos.queues, dbos.queue_turns cascade")
        for name in self.model.queues:
            self.store_queue(name)

    def store_queue(self, name):
        queue = self.model.queues[name]
        call(
            self.db,
            "register_queue",
            name,
            concurrency=queue.concurrency,
            worker_concurrency=queue.worker_concurrency,
            partition_concurrency=queue.partition_concurrency,
            rate_limit=queue.rate_limit,
            rate_period=TIMER if queue.rate_limit else None,
            application="shop",
        )

    @contextmanager
    def noting(self, name, arguments):
        """Keeps a failure with the moves that led to it, since it may not happen a second time."""
        self.moves.append(f"{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})")
        try:
            yield
        except (Exception, pytest.fail.Exception) as failure:
            self.failures.append((failure, self.moves))
            raise

    def advance(self, milliseconds):
        self.model.now += milliseconds
        self.db.execute("select set_config('model.now', %s, false)", [str(self.model.now)])

    def unique(self):
        return str(next(self.numbers))

    def launch(self, log_format):
        self.workers.append(Member(self.db, f"worker{self.unique()}", log_format))
        return self.workers[-1]

    def live_runs(self):
        return [run for run in self.runs if self.model.holds(run)]

    def running(self, pick):
        run = pick_from(self.live_runs(), pick)
        return run, self.model.workflows[run.workflow_id]

    def existing(self, pick, *statuses):
        id = pick_from(self.model.having(*statuses), pick)
        return id, self.model.workflows[id]

    def is_suspect(self, id):
        return self.model.workflows[id].may_be_suspect and "suspect" in [
            why.reason for why in call(self.db, "explain_workflow", id)
        ]

    def follow(self):
        """Takes over what the engine may do in any call, where the model allows it."""
        model, observed = self.model, {row.workflow_id: row for row in rows(self.db, _OBSERVED)}
        assert observed.keys() == model.workflows.keys()
        for worker in self.workers:
            if worker.is_silent:
                self._follow_death(worker, observed)
        for id, workflow in model.workflows.items():
            status = observed[id].status
            if status == workflow.status:
                continue
            if status == "CANCELLED" and model.is_overdue(workflow):
                self.counts["seen: expired"] += 1
                workflow.stop(status)
            elif status == PARKED and workflow.token is None and workflow.may_be_parked:
                self.counts["seen: parked"] += 1
                workflow.stop(status)
            elif workflow.status == "DELAYED" and model.has_come(workflow.starts_at):
                workflow.status = "ENQUEUED"
        return observed

    def _follow_death(self, worker, observed):
        owned = [id for id, each in self.model.workflows.items() if each.owner == worker.id]
        for id in owned:
            workflow = self.model.workflows[id]
            if observed[id].attempts == workflow.attempts:
                continue
            worker.shares_its_death |= len(owned) > 1
            self.counts["seen: recovered"] += 1
            workflow.token = None
            workflow.attempts += 1
            workflow.deaths += 1
            workflow.shared_deaths += worker.shares_its_death

    def _compare_answers(self):
        if requests := list(self.model.requests.values()):
            asked = [r.workflow_id for r in requests], [r.id for r in requests]
            for request, answer in zip(requests, rows(self.db, _ANSWERS, *asked), strict=True):
                expected = self.model.outcome_of(request) or (None, None)
                assert answer == expected, f"{request} has {answer}, and not {expected}"

    def compare(self):
        for id, row in self.follow().items():
            each = self.model.workflows[id]
            steps = [
                [step_id, step.name, step.output and json.loads(step.output)]
                for step_id, step in sorted(each.steps.items())
            ]
            expected = type(row)(
                *(id, each.status, each.owner, each.attempts, each.deduplication_id, each.parent),
                *(each.output, each.deadline, steps, each.unread, each.generation, each.cancel),
            )
            assert row == expected, f"\nstored:   {row}\nexpected: {expected}"
        self._compare_answers()
        broken = call(self.db, "check_invariants")
        assert broken == [], broken
        self.advance(1)
