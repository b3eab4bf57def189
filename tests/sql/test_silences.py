"""What a judge makes of a time in which no worker got through."""

from tests.sql.engine import Worker, age_lease, ids, racing
from tests.sql.test_recovery import attach, disconnect


def test_a_judge_whose_heartbeats_are_far_apart_judges_in_the_end(db):
    dead, judge = Worker(db, "dead", lease="1 hour"), Worker(db, "judge", lease="1 day")
    dead.take("a", queue_name=None)
    for _ in range(5):
        for worker in (dead, judge):
            age_lease(db, worker, "40 min")
        judge.heartbeat()
    assert ids(judge.claim()) == ["a"]


def test_a_second_outage_on_the_heels_of_the_first_is_no_death(db):
    worker, judge = (Worker(db, name, lease="1 hour") for name in ("worker", "judge"))
    worker.take("a", queue_name=None)
    for _ in range(2):
        for each in (worker, judge):
            age_lease(db, each, "5 hours")
        judge.heartbeat()
    assert judge.claim() == []


def test_a_judge_that_lost_its_session_too_gives_a_peer_more_than_the_grace(db, connect):
    worker, judge = (Worker(db, name, lease="1 hour") for name in ("worker", "judge"))
    worker.take("a", queue_name=None)
    for each in (worker, judge):
        attach(each, session := connect())
        disconnect(db, session)
    for each in (worker, judge):
        age_lease(db, each, "6 s")

    attach(judge, connect())
    age_lease(db, worker, "2 s")
    judge.heartbeat(is_attached=True)
    assert judge.claim() == []
    age_lease(db, worker, "1 hour")
    judge.heartbeat(is_attached=True)
    assert ids(judge.claim()) == ["a"]


def test_a_heartbeat_that_took_the_whole_outage_to_commit_does_not_count_against_it(db, connect):
    worker, judge = (Worker(db, name, lease="1 hour") for name in ("worker", "judge"))
    worker.take("a", queue_name=None)
    for each in (worker, judge):
        age_lease(db, each, "3 hours")

    # Both were heard as the outage began, and the judge's next heartbeat queues behind its last.
    with racing(stuck := connect(), db) as behind:
        for each in (worker, judge):
            age_lease(stuck, each, "-1 min")
        heartbeat = behind(judge.heartbeat)
    heartbeat.result()
    assert judge.claim() == []


def test_a_heartbeat_that_waits_for_a_table_renews_the_lease_after_the_wait(db, connect):
    worker, holder = Worker(db, "worker"), connect()
    with racing(holder, db) as behind:
        holder.execute("lock dbos.workflow_status")
        heartbeat = behind(worker.heartbeat)
        [(released_at,)] = holder.execute("select clock_timestamp()")
    heartbeat.result()
    assert db.execute("select last_seen_at from dbos.workers").fetchone()[0] > released_at
