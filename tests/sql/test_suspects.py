"""Which recovered workflows are held back, and which is parked for killing its workers."""

import itertools
import random
from datetime import timedelta

import pytest

from tests.sql.engine import PARKED, Worker, call, enqueue, ids, item, rows, stored, verdicts
from tests.support.clock import set_clock_offset


class Fleet:
    """One worker at a time, on a clock that moves a second with each heartbeat."""

    def __init__(self, db, **job):
        self.db, self.deaths, self.seconds = db, 0, 0
        self._job, self._names = {"name": "job", **job}, itertools.count()
        self._launch()

    def beat(self, seconds=1):
        self.seconds += seconds
        set_clock_offset(self.db, timedelta(seconds=self.seconds))
        self.worker.heartbeat()
        claimed = self.worker.claim(2000)
        self.runs += claimed
        return claimed

    def finish(self, runs):
        verdicts(self.db, "finish_workflows", *(item(run, output="1") for run in runs))
        self.runs = [run for run in self.runs if run not in runs]

    def die(self):
        self.deaths += 1
        self.db.execute("update dbos.worker_leases set is_dead = true")
        self._launch()

    def serve(self, *killers):
        """Until all have stopped. A killer strikes before its neighbours can finish."""
        while rows(self.db, "select from dbos.workflows where completed_at is null limit 1"):
            assert self.seconds < 500
            if set(killers) & set(ids(self.beat())):
                self.die()
            else:
                self.finish(self.runs)
        assert call(self.db, "check_invariants") == []

    def _launch(self):
        name = f"worker-{next(self._names)}"
        self.worker, self.runs = Worker(self.db, name, workflows=[self._job], log_format=2), []


def enqueue_many(db, count):
    rows(
        db,
        "select dbos.enqueue('job', queue_name => 'jobs', workflow_id => n::text)"
        " from generate_series(1, %s) as n",
        count,
    )


def parked(db):
    found = rows(db, "select workflow_id from dbos.workflows where status = %s order by 1", PARKED)
    return ids(found)


@pytest.fixture(autouse=True)
def queue(db):
    call(db, "register_queue", "jobs")


def test_one_killer_among_a_thousand_is_parked_within_fifteen_deaths(db):
    fleet = Fleet(db)
    enqueue_many(db, 1001)

    fleet.serve("517")

    assert (parked(db), fleet.deaths) == (["517"], 10)
    [why] = call(db, "explain_workflow", "517")
    assert "it kills its worker: 10 in a row died while they ran it" in why.detail
    fleet.beat()
    assert rows(db, "select from dbos.suspects") == []


@pytest.mark.parametrize("limit", [1, 3])
def test_a_small_limit_parks_only_the_killer(db, limit):
    fleet = Fleet(db, max_recovery_attempts=limit)
    enqueue_many(db, 21)

    fleet.serve("7")

    assert (parked(db), fleet.deaths) == (["7"], 4)
    assert f"max_recovery_attempts is {limit}" in stored(db, "7").end_reason


def test_a_limit_of_nought_still_means_never_recover(db):
    fleet = Fleet(db, max_recovery_attempts=0)
    enqueue_many(db, 2)
    fleet.serve("1")
    assert (parked(db), fleet.deaths) == (["1", "2"], 1)


def test_several_killers_are_all_found(db):
    fleet = Fleet(db)
    enqueue_many(db, 100)
    fleet.serve("1", "10", "77")
    assert parked(db) == ["1", "10", "77"]


def test_a_killer_is_found_in_a_stream_of_work_and_no_bystander_is_parked(db):
    fleet = Fleet(db, max_recovery_attempts=3)
    enqueue(db, "killer")
    enqueue(db, "long")
    while not parked(db):
        assert fleet.seconds < 100
        enqueue(db)
        if "killer" in ids(fleet.beat()):
            fleet.die()
        else:
            fleet.finish([run for run in fleet.runs if run.workflow_id != "long"])

    fleet.beat()
    fleet.finish(fleet.runs)
    fleet.serve()
    assert parked(db) == ["killer"]


def test_after_one_death_everything_is_free_at_once_and_after_two_it_says_why_not(db):
    fleet = Fleet(db)
    enqueue_many(db, 16)
    fleet.beat()
    fleet.die()
    assert len(fleet.beat()) == 16

    fleet.die()
    assert ids(fleet.beat()) == ["1", "10"]
    [why] = call(db, "explain_workflow", "9")
    assert (why.reason, "in a group of 2" in why.detail) == ("suspect", True)
    assert rows(db, "select problem, workflows from dbos.problems") == [("suspect", 14)]
    assert call(db, "check_invariants") == []

    # Steps that run for hours hold up the next group only for a trial's length.
    assert [len(fleet.beat()) for _ in range(4)].count(2) >= 1
    call(db, "resume_workflow", "9")
    assert "9" in ids(fleet.beat())


def test_deaths_far_apart_hold_nothing_back(db):
    fleet = Fleet(db)
    enqueue_many(db, 16)
    for _ in range(4):
        assert len(fleet.beat()) == 16
        fleet.beat(3600)
        fleet.die()


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("period", [1, 3, 5])
def test_deaths_by_the_clock_park_nothing(db, count, period):
    fleet = Fleet(db)
    enqueue_many(db, count)
    for _ in range(25):
        for _ in range(period):
            fleet.beat()
        fleet.die()

    fleet.serve()
    assert parked(db) == []


def test_a_workflow_that_gets_further_each_time_is_no_killer(db):
    fleet = Fleet(db)
    enqueue(db, "w")
    for step_id in range(12):
        [run] = fleet.beat()
        fleet.worker.checkpoint(run, step_id, output="1")
        fleet.die()
    assert parked(db) == []


def test_a_slow_killer_earns_a_long_trial(db):
    fleet = Fleet(db)
    enqueue_many(db, 4)
    killer_since = None
    while not parked(db):
        assert fleet.deaths < 15
        if "3" in ids(fleet.beat(30)):
            killer_since = fleet.seconds
        if killer_since is not None and fleet.seconds - killer_since >= 120:
            killer_since = None
            fleet.die()
    assert parked(db) == ["3"]


def test_a_trial_that_finds_no_room_does_not_hold_up_other_queues(db):
    call(db, "register_queue", "heavy", worker_concurrency=1)
    fleet = Fleet(db)
    enqueue(db, "heavy", queue_name="heavy")
    enqueue(db, "payment")
    for _ in range(2):
        assert len(fleet.beat()) == 2
        fleet.die()
    enqueue(db, "endless", queue_name="heavy")
    assert ids(fleet.worker.claim()) == ["endless"]

    assert "payment" in [id for _ in range(6) for id in ids(fleet.beat())]


def test_a_suspect_that_gets_further_does_not_cover_for_a_new_killer(db):
    fleet = Fleet(db)
    enqueue(db, "long")
    for _ in range(2):
        fleet.beat()
        fleet.die()

    enqueue(db, "killer")
    while not parked(db):
        assert fleet.deaths < 15
        fleet.beat()
        for run in fleet.runs:
            if run.workflow_id == "long":
                fleet.worker.checkpoint(run, fleet.seconds, output="1")
        if "killer" in ids(fleet.runs):
            fleet.die()
    assert parked(db) == ["killer"]


def test_a_neighbour_whose_row_was_busy_is_excused_like_the_others(db, other):
    fleet = Fleet(db, max_recovery_attempts=1)
    enqueue_many(db, 2)
    for _ in range(2):
        assert len(fleet.beat()) == 2
        fleet.beat(60)
        fleet.die()
        with other.transaction():
            other.execute("select from dbos.workflow_status where workflow_uuid = '2' for update")
            fleet.worker.heartbeat()

    fleet.serve()
    assert parked(db) == []


def test_under_endless_deaths_suspects_do_not_pile_up(db):
    """A tenth of the work stays on its worker for 12 s, and workers die every 2 to 30 s."""
    fleet, chance, claimed_at = Fleet(db), random.Random(1), {}
    dies_at, most_held = 5, 0
    while fleet.seconds < 400:
        call(db, "enqueue_many", "job", ["[]"] * 10, "jobs")
        for run in fleet.beat():
            is_slow = stored(db, run.workflow_id).arrival % 10 == 0
            claimed_at[run.workflow_id] = fleet.seconds + 12 * is_slow
        if fleet.seconds == dies_at:
            fleet.die()
            dies_at += chance.choice([2, 8, 20, 30])
        else:
            fleet.finish([run for run in fleet.runs if claimed_at[run.workflow_id] < fleet.seconds])
        most_held = max(most_held, len(rows(db, "select from dbos.suspects where company > 0")))
    assert most_held < 80
    assert parked(db) == []
