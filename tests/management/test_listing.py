import json
from datetime import UTC, datetime

import pytest

import dbos_pg as dbos
from tests.sql.engine import call, ids, insert, item, refused
from tests.sql.test_plans import cheaply


@pytest.fixture
def client(database_url):
    with dbos.Client(database_url) as client:
        yield client


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def test_each_filter_and_payloads_only_when_asked(db, client, worker):
    insert(db, "a", created_at=1000, status="SUCCESS", name="other", queue_name="others")
    insert(
        db,
        "b%",
        created_at=2000,
        parent_workflow_id="a",
        application_version="v2",
        application_name="billing",
        attributes='{"tenant": "acme", "size": 1}',
        schedule_name="nightly",
    )
    client.cancel_workflow("b%")
    for only in [
        {"status": "canceled"},
        {"status": ["Cancelled", "parked"]},
        {"name": "job"},
        {"queue": "jobs"},
        {"created_after": at(2)},
        {"parent_id": "a"},
        {"version": "v2"},
        {"application": "billing"},
        {"attributes": {"tenant": "acme"}},
        {"schedule_name": "nightly"},
        {"id_prefix": "b"},
        {"max_rows": 1},
    ]:
        assert ids(client.list_workflows(**only)) == ["b%"], only
    assert ids(client.list_workflows(created_before=at(2))) == ["a"]
    assert client.list_workflows(id_prefix="%") == []

    run = worker.take("c", args="[7]")
    worker.checkpoint(run, output="8")
    worker.finish(run, output="9")
    [bare] = client.list_workflows(id_prefix="c")
    [full] = client.list_workflows(id_prefix="c", with_payloads=True)
    assert (bare.input, bare.output) == (None, None)
    assert (full.input["positionalArgs"], full.output) == ([7], 9)
    assert [step.output for step in client.list_workflow_steps("c")] == [8]
    assert [step.output for step in client.list_workflow_steps("c", with_payloads=False)] == [None]


def test_pages_survive_ties_and_deleted_rows(db, client):
    everyone = [f"w{number}" for number in range(10)]
    for oldest_first in (True, False):
        for number, workflow_id in enumerate(everyone):
            insert(db, workflow_id, created_at=1_700_000_000_001 + number // 4)
        seen = []
        while page := client.list_workflows(
            after=seen[-1] if seen else None, max_rows=3, oldest_first=oldest_first
        ):
            seen += page
            if len(seen) == 6:
                client.delete_workflow(page[-1].workflow_id)
        assert ids(seen) == sorted(everyone, reverse=not oldest_first)
        client.delete_workflows(everyone)


def test_a_page_of_a_large_table_is_cheap(db):
    db.execute("""
        insert into dbos.workflow_status (workflow_uuid, status, created_at)
        select number, case when number % 1000 = 0 then 'ERROR' else 'SUCCESS' end, number * 1000
        from generate_series(1, 20000) as number;
        analyze dbos.workflow_status
    """)
    middle = {"after_created_at": at(10000), "after_id": "10000"}
    for options in [{}, middle, middle | {"oldest_first": True}, {"status": "error"}]:
        assert len(cheaply(db, call, db, "list_workflows", max_rows=10, **options)) == 10


def test_failures_are_found_by_error_step_partition_and_fork(db, client, worker):
    for workflow_id, step in [("a", "charge"), ("b", "ship"), ("c", "ship")]:
        run = worker.take(workflow_id, partition_key=f"key-{workflow_id}")
        error = json.dumps({"name": "Down", "message": f"{step} 100%", "traceback": "hidden"})
        records = [("handled", error), (step, error), ("refund", None)]
        for step_id, (name, failure) in enumerate(records):
            call(db, "checkpoint_steps", [item(run, step_id=step_id, name=name, error=failure)])
        worker.finish(run, error=error, failed_step_id=1, aftermath_step_id=2)
    client.fork_workflow("b", new_workflow_id="d")

    for only, expected in [
        ({"error": "down: SHIP"}, "bc"),
        ({"error": ["hidden", "c%e", "charge"]}, "a"),
        ({"failed_step": "ship", "forked": False}, "c"),
        ({"failed_step": ["handled", "refund"]}, ""),
        ({"failed_step": "1"}, "abc"),
        ({"forked": True}, "b"),
        ({"forked_from": "b"}, "d"),
        ({"partition_key": ["key-a", "key-b"]}, "abd"),
        ({"id_prefix": ["a", "c"], "name": ["job", "other"]}, "ac"),
        ({"name": []}, ""),
    ]:
        assert "".join(sorted(ids(client.list_workflows(**only)))) == expected, only
    for cause, bad in [
        ("error", {"error": " "}),
        ("'nme'", {"any_of": {"nme": ["job"]}}),
        ("array", {"any_of": {"name": "job"}}),
    ]:
        with refused(db, cause):
            call(db, "list_workflows", **bad)
