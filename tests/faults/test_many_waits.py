"""However many waits there are, a claim reads few of them, and all of them are seen to."""

from tests.sql.engine import Worker, call, enqueue, ids, item, rows, verdicts
from tests.sql.test_suspension import act, end_of, inbox, send, suspend

MANY = 6_000
MOST_ROWS = 4_000


def shop(db, name="worker"):
    call(db, "register_queue", "jobs", application="shop")
    return Worker(db, name)


def rows_read(db):
    """Live rows only, since how soon dead ones are passed over depends on other transactions."""
    query = """select sum(case relkind
            when 'r' then pg_stat_get_xact_tuples_returned(oid)
            else pg_stat_get_xact_tuples_fetched(oid)
        end)
        from pg_class where relnamespace = 'dbos'::regnamespace and relkind in ('r', 'i')"""
    return rows(db, query)[0][0]


def counted(db, function, *args, **named):
    """The answer, and the rows that were read for it."""
    with db.transaction():
        before = rows_read(db)
        return function(*args, **named), rows_read(db) - before


def keep_house(db):
    """Until nothing is left. Gives the rows read by each pass."""
    passes, again_in_ms = [], 0
    while again_in_ms == 0:
        [(again_in_ms, _)], read = counted(db, call, db, "keep_house", "shop")
        passes.append(read)
    return passes


def suspend_parent(db, worker, count):
    """Gives the children, which no worker takes."""
    call(db, "register_queue", "elsewhere", application="other")
    parent = worker.take("parent")
    request = {
        "workflow_name": "job",
        "queue_name": "elsewhere",
        "many": True,
        "inputs": ["{}"] * count,
    }
    [started] = call(db, "start_children", [item(parent, step_id=1, request=request)])
    suspend(db, parent, *(end_of(child, awaits_all=True) for child in started.detail["ids"]))
    return started.detail["ids"]


def suspend_crowd(db, worker, count=MANY, **wait):
    call(db, "enqueue_many", "job", ["[]"] * count, "jobs")
    items = [item(run, waits=[{"step_id": 0, **wait}]) for run in worker.claim(MANY)]
    assert set(verdicts(db, "suspend_workflows", *items)) == {"done"}
    keep_house(db)


def test_a_child_costs_the_same_however_many_its_busy_parent_has(db, connect):
    worker, rival = shop(db), shop(connect(), "rival")
    children = suspend_parent(db, worker, MANY)
    assert counted(db, worker.claim)[1] < MOST_ROWS
    assert sum(keep_house(db)) < 10 * MANY

    for first in range(0, 20, 2):
        with rival.db.transaction():
            call(db, "cancel_workflow", children[first])
            assert rival.claim() == []
            call(db, "cancel_workflow", children[first + 1])
            assert worker.claim() == []
        assert counted(db, worker.claim)[1] < 100

    call(db, "cancel_workflows", children[20:-1])
    assert counted(db, worker.claim)[1] < 2 * MOST_ROWS
    assert call(db, "check_invariants") == []
    assert sum(keep_house(db)) < 20 * MANY
    assert worker.claim() == []
    call(db, "cancel_workflow", children[-1])
    assert ids(worker.claim()) == ["parent"]


def test_an_event_with_many_waiters_holds_nothing_else_up(db):
    worker = shop(db)
    host, bystander = worker.take("host"), worker.take("bystander")
    suspend(db, bystander, inbox(bystander))
    suspend_crowd(db, worker, kind="event", id="host", key="go")

    # What they do not wait for costs them no look.
    act(db, host, "set_event", 0, key="other", value="1")
    send(db, host)
    assert counted(db, worker.claim)[1] < MOST_ROWS
    assert len(keep_house(db)) == 1

    act(db, host, "set_event", 1, key="go", value="1")
    enqueue(db, "urgent")
    claimed, read = counted(db, worker.claim)
    assert ids(claimed) == ["urgent"]
    assert read < MOST_ROWS

    call(db, "keep_house", "shop")
    send(db, bystander)
    assert counted(db, worker.claim, 0)[1] < MOST_ROWS
    assert "bystander" in ids(worker.claim(1000))
    assert call(db, "check_invariants") == []

    assert max(keep_house(db)) < MOST_ROWS
    worker.claim(MANY)
    assert rows(db, "select from dbos.waits") == []


def test_a_locked_parent_keeps_its_looks_and_does_not_make_housekeeping_spin(db, connect):
    worker, other = shop(db), connect()
    children = suspend_parent(db, worker, 1500)
    with other.transaction():
        other.execute(
            "select from dbos.workflow_status where workflow_uuid = 'parent' for no key update"
        )
        call(db, "cancel_workflows", children)
        assert len(keep_house(db)) < 5
        assert call(db, "check_invariants") == []
    keep_house(db)
    assert ids(worker.claim()) == ["parent"]


def test_retention_reads_past_the_children_that_it_must_keep_a_batch_at_a_time(db):
    worker = shop(db)
    worker.take("parent")
    db.execute(f"""
        insert into dbos.workflow_status (
            workflow_uuid, status, application_name, completed_at, parent_workflow_id
        )
        select number, 'SUCCESS', 'shop', number / 7, case when number <= {MANY} then 'parent' end
        from generate_series(1, {MANY} + 2500) as number
    """)
    call(db, "set_retention", "1 day")
    passes = keep_house(db)
    assert len(passes) > 4
    assert max(passes) < 10_000
    assert len(rows(db, "select from dbos.workflow_status")) == MANY + 1


def test_a_locked_parent_holds_up_no_look_that_is_postponed_behind_its_own(db, connect):
    worker, holder, passer = shop(db), connect(), connect()
    bystander = worker.take("bystander")
    suspend(db, bystander, inbox(bystander))
    children = suspend_parent(db, worker, 1500)
    lock = "select from dbos.workflow_status where workflow_uuid = %s for no key update"
    with holder.transaction():
        holder.execute(lock, ["parent"])
        call(db, "cancel_workflows", children)
        keep_house(db)
        with passer.transaction():
            passer.execute(lock, ["bystander"])
            send(db, bystander)
            assert worker.claim() == []
        keep_house(db)
        assert ids(worker.claim()) == ["bystander"]


def test_a_busy_stream_has_its_readers_noted_once_at_a_time(db):
    worker = shop(db)
    host = worker.take("host")
    suspend_crowd(db, worker, 1500, kind="stream", id="host", key="s", offset=19)
    noted = "select coalesce(sum(cardinality(wait_ids)), 0) from dbos.wait_reviews"
    for step_id in range(20):
        act(db, host, "write_stream", step_id, key="s", value="1")
        assert worker.claim(0) == []
        call(db, "keep_house", "shop")
        assert rows(db, noted)[0][0] <= 1500
    assert call(db, "check_invariants") == []
    keep_house(db)
    assert len(worker.claim(MANY)) == 1500


def test_a_child_costs_the_same_however_many_a_rewind_has_forgotten(db):
    worker, count = shop(db), 300
    call(db, "register_queue", "elsewhere", application="other")

    def start(parent, step_id, numbers):
        inputs = [f"[{number}]" for number in numbers]
        request = {"workflow_name": "job", "queue_name": "elsewhere", "many": True}
        items = [item(parent, step_id=step_id, request=request | {"inputs": inputs})]
        [started], read = counted(db, call, db, "start_children", items)
        assert read < 30 * count
        return started.detail["ids"]

    forgotten = start(worker.take("parent"), 0, [*range(count), 0])
    call(db, "cancel_workflow", "parent")
    call(db, "rewind_workflow", "parent")
    [parent] = worker.claim()
    assert not set(start(parent, 0, range(count, 2 * count + 1))) & set(forgotten)
    *found, new = start(parent, count + 1, [*range(count), 0, 0])
    assert found == forgotten
    assert new == f"parent-{2 * count + 2}"
