import pytest

import dbos_pg as dbos
from tests.sql.engine import call, enqueue
from tests.support.waiting import wait_until


@pytest.fixture
def ids(db):
    call(db, "register_queue", "jobs")
    return [enqueue(db, each) for each in "abc"]


def test_spread_starts_an_action_that_can_be_run_with_no_worker(run, db, ids):
    assert "would cancel 3" in run("workflow cancel --name job --spread 0s --dry-run").err
    assert run("bulk list --json").json == []

    assert run("workflow cancel --name job --spread 0s").out == "1\n"
    ran = run("bulk run 1 --json")
    assert (ran.status, ran.json["outcomes"]) == (0, {"cancelled": 3})
    assert "finished" in run("bulk list").out


def test_what_is_skipped_is_shown_and_can_be_forced(run, ids):
    run("workflow delete a --spread 0s")
    assert run("bulk run 1").status == 1
    assert "It has not finished." in run("bulk show 1").out
    run("workflow delete a --spread 0s --force")
    assert run("bulk run 2").status == 0


def test_an_action_is_stopped(run, ids):
    run("workflow cancel a b --spread 1h")
    assert "Would have stopped" in run("bulk stop 1 --dry-run").err
    assert "2 workflow(s) left alone" in run("bulk stop 1").err
    assert "already ended" in run("bulk stop 1").err
    assert "bulk action 9 does not exist" in run("bulk show 9").err


@pytest.mark.parametrize(
    "line",
    ["cancel a --children", "cancel a --grace 1m", "retry a --version 2", "resume a --queue q"],
)
def test_options_that_an_action_would_ignore_are_refused(run, db, ids, line):
    assert run(f"workflow {line} --spread 1m").status == 2
    assert call(db, "list_bulk_actions") == []


def test_a_worker_carries_out_what_a_client_starts(app, database_url):
    outages = [RuntimeError("down")] * 3

    @app.workflow
    def pay():
        if outages:
            raise outages.pop()

    app.launch()
    for _ in range(3):
        with pytest.raises(RuntimeError):
            pay.start().result()
    ids = [each.workflow_id for each in app.list_workflows(status="error")]
    with dbos.Client(database_url) as client:
        [forecast] = client.preview_bulk_action("retry", ids)
        assert (forecast.outcome, forecast.workflows) == ("ready", 3)
        action_id = client.start_bulk_action("retry", [*ids, "gone"], spread_over=0.1, at_most=3)
        wait_until(lambda: len(client.list_workflows(status="success")) == 3)
        assert client.list_bulk_actions(action_id)[0].outcomes == {"retried": 3, "not_found": 1}
        assert client.list_skipped_workflows(action_id)[0].workflow_id == "gone"
        assert client.advance_bulk_action(action_id) is False
        assert client.stop_bulk_action(action_id) == "already_ended"
