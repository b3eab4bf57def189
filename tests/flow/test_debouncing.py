"""Calls under one key become one run, and the last input always runs."""

import json

import pytest

import dbos_pg as dbos
from tests.flow.helpers import at_minute
from tests.sql.engine import call, ids, racing, stored, value


def debounce(db, argument, key="k", **options):
    return value(db, "debounce_workflow", "job", key, "10 min", json.dumps([argument]), **options)


def arguments(runs):
    return [json.loads(run.input)["positionalArgs"][0] for run in runs]


def test_each_call_replaces_the_input_and_delays_the_start_up_to_the_cap(db, worker):
    first = debounce(db, 1, max_wait="25 min")
    assert debounce(db, "apart", key="other") != first
    at_minute(db, 9)
    assert debounce(db, 2) == first
    at_minute(db, 18)
    assert arguments(worker.claim()) == ["apart"]
    assert debounce(db, 3, max_wait="25 min") == first
    at_minute(db, 24)
    assert worker.claim() == []
    at_minute(db, 26)
    assert arguments(worker.claim()) == [3]
    assert debounce(db, 4) != first


def test_a_call_that_races_the_start_is_not_lost(db, other, worker, rival):
    first = debounce(db, 1, max_wait="10 min")
    at_minute(db, 11)
    with db.transaction():
        assert debounce(db, 2) == first
        assert rival.claim() == []
    with racing(db, other) as behind:
        assert arguments(worker.claim()) == [2]
        late = behind(debounce, other, 3)
    at_minute(db, 22)
    runs = worker.claim()
    assert (ids(runs), arguments(runs)) == ([late.result()], [3])

    hurried = debounce(db, 4)
    call(db, "resume_workflow", hurried)
    assert debounce(db, 5) != hurried


def test_apps_workflows_and_clients_share_a_key(app, db, database_url):
    @app.workflow(name="reindex")
    def reindex(text):
        return text

    debounced = reindex.debounce("doc", 600)

    @app.workflow
    def edit(text):
        return debounced.start(text).workflow_id

    app.launch()
    first = edit.options(timeout=300)("first")
    assert stored(db, first).workflow_deadline_epoch_ms is None
    assert edit("second") == debounced.start("third").workflow_id == first
    for option, given in [("delay", 1), ("duplication_policy", "return_existing")]:
        with pytest.raises(dbos.InvalidArgument, match=f"{option}.* does not go with debouncing"):
            debounced.options(**{option: given}).start("refused")
    with dbos.Client(database_url, application="shop") as client:
        with pytest.raises(dbos.InvalidArgument, match="_debouncing"):
            client.enqueue("reindex", _debouncing={})
        last = client.debounce_workflow("reindex", "doc", 0, named_args={"text": "last"})
        assert (last.workflow_id, last.result()) == (first, "last")


def test_the_version_goes_with_the_last_input(db, worker):
    workflow_id = debounce(db, "old", version="v1")
    assert debounce(db, "new", version="v2") == workflow_id
    assert stored(db, workflow_id).application_version == "v2"
