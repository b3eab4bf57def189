"""Plans made on an empty, vacuumed table must stay cheap once it is large."""

import uuid

import pytest

from dbos_pg.core.ids import new_id
from tests.sql.engine import Worker, call, enqueue, ids, rows
from tests.support import wait_until

BACKLOG = 20_000
# Reading the backlog would take all of its rows, or well over this many pages of one index.
MOST_ROWS, MOST_PAGES = 200, 100

BACKLOGS = {
    "queued": "'ENQUEUED', 'job', null, null::bigint",
    "queued-for-other-slots": "'ENQUEUED', 'task', null, null::bigint",
    "queued-for-other-code": "'ENQUEUED', 'unknown', null, null::bigint",
    "delayed": "'DELAYED', 'job', null, null::bigint",
    "running": "'PENDING', 'job', 'elsewhere:' || number, null::bigint",
    "asleep": "'PENDING', 'job', null, 9e15",
    "due-for-other-slots": "'PENDING', 'task', null, 1",
    "due-for-other-code": "'PENDING', 'unknown', null, 1",
}


def reads(db):
    return rows(
        db,
        """select
            sum(pg_stat_get_xact_tuples_returned(oid)) as tuples,
            array_agg(pg_stat_get_xact_blocks_fetched(oid) order by oid) as pages
        from pg_class where relnamespace = 'dbos'::regnamespace and relkind in ('r', 'i')""",
    )[0]


def cheaply(db, function, *args, **named):
    with db.transaction():
        before = reads(db)
        answer = function(*args, **named)
        after = reads(db)
    assert after.tuples - before.tuples < MOST_ROWS
    assert max(new - old for new, old in zip(after.pages, before.pages, strict=True)) < MOST_PAGES
    return answer


def work(db, worker):
    """Every call on the hot path."""
    workflow_id = uuid.uuid4().hex
    for _ in range(2):
        cheaply(db, enqueue, db, workflow_id, deduplication_id=workflow_id, timeout="1 day")
    run, *_ = cheaply(db, worker.claim, 2, with_advice=True)
    assert cheaply(db, worker.checkpoint, run) == "done"
    assert cheaply(db, worker.fail, run) == "done"
    cheaply(db, worker.heartbeat, run)
    assert cheaply(db, worker.finish, run) == "done"
    assert cheaply(db, worker.checkpoint, run) == "fenced"
    cheaply(db, call, db, "workflow_result", workflow_id)
    cheaply(db, call, db, "keep_house", "shop")


@pytest.mark.parametrize("backlog", BACKLOGS)
def test_the_hot_path_does_not_read_the_backlog(db, worker, backlog):
    worker = Worker(db, "both", workflows=[{"name": "job"}, {"name": "task", "is_async": True}])
    db.execute("alter table dbos.workflow_status set (autovacuum_enabled = off)")
    db.execute("""
        vacuum analyze dbos.workflow_status, dbos.workflow_input, dbos.workflow_output,
            dbos.operation_outputs, dbos.step_failures
    """)
    # Left to itself, Postgres settles on a plan at the sixth use.
    for _ in range(7):
        work(db, worker)

    db.execute(f"""
        insert into dbos.workflow_status (
            status, name, owner_xid, wake_at,
            workflow_uuid, queue_name, application_name, application_version, delay_until_epoch_ms
        )
        select {BACKLOGS[backlog]},
            number, 'jobs', 'shop', 'shop-default', 9e15
        from generate_series(1, {BACKLOG}) as number;
        insert into dbos.workflow_input (workflow_uuid) select generate_series(1, {BACKLOG});
        insert into dbos.operation_outputs (workflow_uuid, function_id, function_name)
        select generate_series(1, {BACKLOG}), 0, 'step'
    """)
    work(db, worker)


@pytest.mark.parametrize("held_by", ["worker_concurrency", "the worker's queues"])
def test_a_claim_does_not_read_woken_rows_that_it_may_not_take(db, worker, held_by):
    if held_by == "worker_concurrency":
        call(db, "update_queue", "jobs", worker_concurrency=1)
        worker.take("running")
    else:
        worker = Worker(db, "choosy", queues=["others"])
    db.execute(f"""
        insert into dbos.workflow_status (
            workflow_uuid, status, name, wake_at, queue_name, application_name, application_version
        )
        select number, 'PENDING', 'job', number, case when number < {BACKLOG} then 'jobs' end,
            'shop', 'shop-default'
        from generate_series(1, {BACKLOG}) as number
    """)
    assert ids(cheaply(db, worker.claim)) == [str(BACKLOG)]
    assert ids(cheaply(db, worker.claim, with_advice=True)) == [None]


def test_free_slots_of_one_kind_do_not_make_a_claim_read_more_of_the_other(db, worker):
    worker = Worker(db, "both", workflows=[{"name": "job"}, {"name": "task", "is_async": True}])
    call(db, "enqueue_many", "job", ["[]"] * BACKLOG, "jobs")
    assert len(cheaply(db, worker.claim, 2, async_slots=1000)) == 2


def test_a_past_version_does_not_read_a_partitions_backlog(db, worker):
    old, _ = (Worker(db, each, version=each) for each in ("old", "new"))
    call(db, "update_queue", "jobs", partition_concurrency=1)
    call(db, "enqueue_many", "job", ["[]"] * BACKLOG, "jobs", partition_key="a")
    assert cheaply(db, old.claim) == []


@pytest.mark.parametrize(("version", "of_backlog"), [("old", None), ("new", "old")])
def test_a_claim_during_a_deploy_does_not_read_the_other_versions_backlog(
    db, worker, version, of_backlog
):
    workers = {each: Worker(db, each, version=each) for each in ("old", "new")}
    call(db, "enqueue_many", "job", ["[]"] * BACKLOG, "jobs", version=of_backlog)
    assert cheaply(db, workers[version].claim) == []
    workflow_id = enqueue(db, version=version)
    assert ids(cheaply(db, workers[version].claim)) == [workflow_id]


def test_an_old_snapshot_does_not_make_claims_read_what_was_claimed(db, worker, connect):
    db.execute(
        "select count(*) from dbos.enqueue_many('job', array_fill('[]'::json, array[%s]), 'jobs')",
        [BACKLOG],
    )
    old = connect()
    old.execute("begin isolation level repeatable read; select 1")
    worker.claim(BACKLOG - 1000)

    def rows_read():
        with db.transaction():
            before = reads(db)
            assert len(worker.claim(1)) == 1
            return reads(db).tuples - before.tuples

    # Now and then a claim reads from the front, which is how it finds what has jumped the queue.
    assert rows_read() > BACKLOG - 1000
    wait_until(lambda: rows_read() < MOST_ROWS)
    db.execute("""
        insert into dbos.workflow_status (workflow_uuid, status, name, queue_name, created_at)
        values ('earlier', 'ENQUEUED', 'job', 'jobs', 1)
    """)
    wait_until(lambda: [run.workflow_id for run in worker.claim(1)] == ["earlier"])


def test_generated_ids_are_uuids_in_time_order(db, worker):
    ids = []
    for _ in range(50):
        ids += [new_id(), db.execute("select dbos.enqueue('job')").fetchone()[0]]
    assert ids == sorted(set(ids))
    assert {uuid.UUID(each).version for each in ids} == {7}
    assert [str(uuid.UUID(each)) for each in ids] == ids


@pytest.mark.parametrize("filter", ["name", "version", "queue_name"])
def test_a_listing_by_what_is_rare_or_long_past_does_not_read_the_table(db, filter):
    db.execute(f"""
        insert into dbos.workflow_status (
            workflow_uuid, created_at, status, name, application_version, queue_name
        )
        select number, number, 'SUCCESS', kind, kind, kind
        from generate_series(1, {5 * BACKLOG}) as number
        cross join lateral (
            select case
                when number % 30000 = 7 then 'rare' when number <= 5000 then 'past'
                when number > 50000 then 'one of many ' || number / 1000 else 'usual'
            end
        ) as chosen (kind);
        analyze dbos.workflow_status
    """)

    def listed(value, **options):
        with db.transaction():
            before = reads(db)
            page = call(db, "list_workflows", max_rows=3, **{filter: value}, **options)
            assert reads(db).tuples - before.tuples < 2500
        return [int(id) for id in ids(page)]

    assert listed("rare") == [90007, 60007, 30007]
    assert listed("rare", after_created_at="1970-01-01 00:00:30.007+00", after_id="30007") == [7]
    assert listed("past") == [5000, 4999, 4998]
    assert listed("usual", oldest_first=True) == [5001, 5002, 5003]
    assert listed("absent") == []


def test_without_its_index_a_listing_is_right_and_problems_has_the_cure(db, worker):
    definition = "select pg_get_indexdef('dbos.workflow_status_listing_idx'::regclass)"
    built = rows(db, definition)
    enqueue(db, "w")
    db.execute("drop index dbos.workflow_status_listing_idx")
    assert ids(call(db, "list_workflows", name="job")) == ["w"]
    [(hint,)] = rows(db, "select hint from dbos.problems")
    db.execute(hint)
    assert (rows(db, definition), rows(db, "table dbos.problems")) == (built, [])
