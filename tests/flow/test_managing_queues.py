"""Changing a queue while it is in use."""

import pytest

import dbos_pg as dbos
from tests.flow.helpers import fill, limit, suspend, wake
from tests.sql.engine import call, contents, enqueue, ids, refused, rows


def test_changes_apply_at_the_next_claim(db, worker):
    fill(db, "a b c d e f")
    limit(db, concurrency=1)
    [a] = worker.claim()
    limit(db, worker_concurrency=3)
    assert worker.claim() == []
    limit(db, concurrency=None)
    assert ids(worker.claim()) == ["b", "c"]

    call(db, "pause_queue", "jobs")
    call(db, "register_queue", "jobs", application="shop", on_conflict="always")
    suspend(db, a)
    wake(db, a)
    assert ids(worker.claim()) == ["a"]
    call(db, "resume_queue", "jobs")
    assert ids(worker.claim(1)) == ["d"]

    with refused(db, "unfinished"):
        call(db, "delete_queue", "jobs")
    call(db, "delete_queue", "jobs", force=True)
    assert worker.claim() == []
    call(db, "register_queue", "jobs")
    assert ids(worker.claim()) == ["e", "f"]


def test_changes_roll_back_and_hold_up_no_claim_meanwhile(db, worker, rival):
    fill(db, "a b")
    limit(db, concurrency=2)
    queues = rows(db, "select * from dbos.queues")
    with db.transaction(force_rollback=True):
        limit(db, concurrency=1)
        call(db, "pause_queue", "jobs")
        call(db, "delete_queue", "jobs", force=True)
        assert ids(rival.claim()) == ["a", "b"]
    assert rows(db, "select * from dbos.queues") == queues

    call(db, "pause_queue", "jobs")
    before = contents(db)
    with db.transaction(force_rollback=True):
        call(db, "resume_queue", "jobs")
    assert contents(db) == before


def test_partitioning_a_queue_warns_of_the_rows_that_it_strands(db, worker):
    warnings = []
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    enqueue(db, "keyless")
    enqueue(db, "keyed", partition_key="a")
    limit(db, partition_concurrency=1)
    assert warnings == ["queue 'jobs' is now partitioned, so its workflows with no key will wait"]
    assert ids(worker.claim()) == ["keyed"]
    limit(db, partition_concurrency=None)
    assert ids(worker.claim()) == ["keyless"]


def test_python_forwards_each_change(db, database_url):
    def settings():
        return rows(
            db,
            """select concurrency, rate_limit_max, rate_limit_period_sec, is_paused is true
            from dbos.queues""",
        )

    with dbos.Client(database_url, application="shop") as client:
        client.register_queue("jobs", concurrency=2, rate_limit=dbos.RateLimit(5, 1.5))
        client.register_queue("jobs", on_conflict="never")
        client.pause_queue("jobs")
        assert settings() == [(2, 5, 1.5, True)]
        client.update_queue("jobs", rate_limit=None, partition_concurrency=1)
        client.resume_queue("jobs")
        assert settings() == [(2, None, None, False)]
        with pytest.raises(dbos.InvalidArgument, match="needs a partition_key"):
            client.enqueue("job", queue="jobs")
        with pytest.raises(dbos.InvalidArgument, match="RateLimit"):
            client.update_queue("jobs", rate_limit=5)
        client.delete_queue("jobs")
        assert settings() == []
