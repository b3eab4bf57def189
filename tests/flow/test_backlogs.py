"""A large backlog neither starves a small one nor makes a claim dearer."""

from tests.flow.helpers import limit
from tests.sql.engine import call, enqueue, ids
from tests.sql.test_plans import reads

LIMITS = {"concurrency": 50, "worker_concurrency": 50, "rate_limit": 50, "rate_period": "1 h"}
PARTITION_LIMITS = {f"partition_{name}": given for name, given in LIMITS.items()}


def add_backlog(db, count, partition_key):
    db.execute(f"""
        insert into dbos.workflow_status (
            workflow_uuid, status, name, queue_name, application_name, queue_partition_key
        )
        select '{count}-' || number, 'ENQUEUED', 'job', 'jobs', 'shop', {partition_key}
        from generate_series(1, {count}) as number
    """)


def examined(db, worker, **limits):
    """The rows and index entries that a claim reads under these limits."""
    with db.transaction(force_rollback=True):
        limit(db, **limits)
        before = reads(db)
        assert len(worker.claim(4, with_advice=True)) == 5
        return reads(db).tuples - before.tuples


def test_100_000_rows_of_one_tenant(db, worker):
    def costs():
        return [examined(db, worker, **each) for each in (LIMITS, LIMITS | PARTITION_LIMITS)]

    add_backlog(db, 100, "'large'")
    few = costs()
    add_backlog(db, 100_000, "'large'")
    for before, after in zip(few, costs(), strict=True):
        assert after < 2 * before

    call(db, "register_queue", "small", application="shop")
    assert enqueue(db, queue_name="small") in ids(worker.claim(2))
    limit(db, partition_concurrency=1000)
    assert enqueue(db, partition_key="small") in ids(worker.claim(1) + worker.claim(1))


def test_10_000_partitions(db, worker):
    add_backlog(db, 100, "number")
    few = examined(db, worker, **PARTITION_LIMITS)
    add_backlog(db, 10_000, "number")
    assert examined(db, worker, **PARTITION_LIMITS) < 2 * few


def test_a_claim_that_stops_short_of_a_free_partition_advises_another_at_once(db, worker):
    limit(db, partition_concurrency=1)
    add_backlog(db, 500, "100 + number % 250")
    assert len(worker.claim(300)) == 250
    enqueue(db, "free", partition_key="3400")
    assert worker.claim(1) == []
    [advice] = worker.claim(1, with_advice=True)
    assert advice.claim_again_in_ms == 0
    assert ids(worker.claim(1)) == ["free"]
