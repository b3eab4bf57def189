"""A workflow's family, in SQL, in Python and on the command line."""

import pytest

import dbos_pg as dbos
from tests.sql.engine import call, insert


@pytest.fixture(autouse=True)
def _family(db):
    insert(db, "root", status="PENDING")
    insert(db, "aunt", status="SUCCESS", parent_workflow_id="root")
    insert(db, "me", status="PENDING", parent_workflow_id="root")
    for age, (name, status) in enumerate([("a", "SUCCESS"), ("b", "SUCCESS"), ("c", "ERROR")]):
        insert(db, name, status=status, parent_workflow_id="me", created_at=age)
    insert(db, "grandchild", parent_workflow_id="c")


def test_lists_ancestors_then_children_with_the_failed_first(database_url):
    with dbos.Client(database_url) as client:
        family = client.list_family("me", max_children=2)
        with pytest.raises(dbos.WorkflowNotFound):
            client.list_family("nobody")

    assert [(each.depth, each.workflow_id, each.children_by_status) for each in family] == [
        (-1, "root", {"PENDING": 1, "SUCCESS": 1}),
        (0, "me", {"ERROR": 1, "SUCCESS": 2}),
        (1, "c", {"ENQUEUED": 1}),
        (1, "a", {}),
    ]


def test_prints_a_tree(run):
    lines = run("workflow family me").out.splitlines()[1:]

    assert [line[:5].rstrip() for line in lines] == ["root", "  me", "    c", "    a", "    b"]
    assert "1 ERROR, 2 SUCCESS" in lines[1]
    assert run("workflow family me --json").json[1]["children"] == 3


def test_a_workflow_that_is_its_own_ancestor_is_listed_once(db):
    db.execute("update dbos.workflow_status set parent_workflow_id = 'c' where name = 'job'")

    assert [row.workflow_id for row in call(db, "list_family", "me")] == ["c", "me"]


def test_says_where_it_stopped_counting(db):
    db.execute(
        "insert into dbos.workflow_status (workflow_uuid, status, parent_workflow_id)"
        " select n, 'SUCCESS', 'root' from generate_series(1, 999) as n"
    )

    seen = [call(db, "list_family", each)[0] for each in ("me", "root")]

    assert [(row.children, row.has_more_children) for row in seen] == [(1000, True), (1001, False)]
