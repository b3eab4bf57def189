import asyncio
import re
from datetime import timedelta

import pytest

import dbos_pg as dbos
from tests.sql.engine import verdicts
from tests.support import wait_until
from tests.workflows.helpers import column


def test_a_long_step_shows_everywhere_until_it_ends(app, db, client, run, workflow_of, gate, hold):
    def work():
        if dbos.step_status().attempt == 1:
            raise ConnectionError
        dbos.report_progress({"row": 7})
        yield hold()

    job = workflow_of(work, max_attempts=2, retry_interval=0)
    with app:
        handle = job.start()
        [step] = wait_until(lambda: [each for each in app.running_steps() if each.progress])
        assert (step.workflow_id, step.workflow_name) == ("w", "job")
        assert (step.step_id, step.name, step.attempt, step.progress) == (0, "work", 2, {"row": 7})
        assert step.age >= timedelta(seconds=1)
        assert step.started_at < step.progress_at
        assert [step.worker_id] == column(db, "select worker_id from dbos.workers")
        assert [each.name for each in client.running_steps("w")] == ["work"]
        assert [each.name for each in asyncio.run(client.running_steps_async())] == ["work"]
        assert re.search(r'w +0 +work +2 .*"row": ?7', run("workflow running-steps").out)
        assert run("workflow running-steps w --json").json[0]["progress"] == {"row": 7}
        [detail] = column(db, "select detail from dbos.explain_workflow('w')")
        assert re.search(r"in step 0, 'work', whose attempt 2 .*progress \{\"row\": 7\}\.$", detail)

        gate.open()
        handle.result(30)
        assert app.running_steps() == []
        wait_until(lambda: not column(db, "select 1 from dbos.long_attempts"))


def test_a_transaction_shows_and_commits_at_any_isolation(app, gate):
    @dbos.transaction(isolation_level="serializable")
    def slow(connection):
        connection.execute("select 1")
        gate.enter()

    job = app.workflow(name="job")(lambda: slow())
    watcher = app.workflow(name="watcher")(
        lambda: [s.age > timedelta(0) for s in app.running_steps()]
    )
    with app:
        handle = job.start()
        [step] = wait_until(app.running_steps)
        assert (step.name.rpartition(".")[2], step.progress, step.progress_at) == (
            "slow",
            None,
            None,
        )
        assert watcher() == [True]
        gate.open()
        handle.result(30)
    assert len(gate.arrivals) == 1


def test_an_unknown_workflow_is_named(client, run):
    with pytest.raises(dbos.WorkflowNotFound, match="nobody"):
        client.running_steps("nobody")
    ran = run("workflow running-steps nobody")
    assert (ran.status, "'nobody' does not exist" in ran.err) == (1, True)
    assert run("workflow running-steps --json").json == []


@pytest.mark.parametrize("end", ["recorded", "failed", "cancelled", "deleted", "retired", "dead"])
def test_a_row_goes_at_once_though_its_worker_has_not_said_so(db, end):
    db.execute("""select dbos.register_worker('me', 'shop', '[{"name": "job"}]', lease => '1h')""")
    db.execute("select dbos.enqueue('job', workflow_id => 'w')")
    db.execute("select dbos.claim_workflows('me', 'c1')")
    step = {"workflow_id": "w", "token": "me:c1", "step_id": 0, "name": "work", "attempt": 1}
    assert verdicts(db, "note_attempts", step, step) == ["done", "done"]
    assert column(db, "select name from dbos.running_steps") == ["work"]
    {
        "recorded": lambda: verdicts(db, "checkpoint_steps", step),
        "failed": lambda: verdicts(db, "fail_attempts", step),
        "cancelled": lambda: db.execute("select dbos.cancel_workflow('w')"),
        "deleted": lambda: db.execute("select dbos.delete_workflow('w')"),
        "retired": lambda: db.execute("select dbos.retire_worker('me')"),
        "dead": lambda: db.execute("update dbos.worker_leases set is_dead = true"),
    }[end]()
    assert column(db, "select name from dbos.running_steps") == []

    db.execute("select dbos.retire_worker('me')")
    assert verdicts(db, "note_attempts", step) == ["fenced"]
    assert column(db, "select 1 from dbos.long_attempts") == []
