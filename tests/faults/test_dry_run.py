"""Every command that changes something can be tried out."""

import re

from dbos_pg.cli import groups
from tests.cli.conftest import run
from tests.sql.engine import Worker, call, contents, enqueue

__all__ = ["run"]

COMMANDS = [
    "workflow enqueue job --queue jobs",
    "workflow send failed 1",
    "workflow discard-message failed key",
    "workflow cancel waiting",
    "workflow resume cancelled",
    "workflow retry failed",
    "workflow retry-now waiting",
    "workflow rewind failed --from-step 0",
    "workflow fork failed",
    "workflow fork failed --new-id copy",
    "workflow delete failed cancelled",
    "workflow move v0 shop-default",
    "queue register mail",
    "queue update jobs --concurrency 2",
    "queue pause jobs",
    "queue resume jobs",
    "queue delete jobs --force",
    "schedule create weekly job @weekly",
    "schedule update daily --cron @hourly",
    "schedule pause daily",
    "schedule resume daily",
    "schedule trigger daily",
    "schedule backfill daily --since yesterday",
    "schedule delete daily",
]


def test_each_command_says_what_would_happen_and_changes_nothing(run, db):
    call(db, "register_queue", "jobs", application="shop")
    worker = Worker(db, "worker")
    call(db, "create_schedule", "daily", "job", "@daily")
    worker.finish(worker.take("failed"), error="{}")
    call(db, "send_message", "failed", "1", None, "key")
    worker.fail(worker.take("waiting"), retry_in_ms=600_000)
    call(db, "cancel_workflow", enqueue(db, "cancelled"))
    enqueue(db, "stranded", version="v0")
    before = contents(db)

    for line in COMMANDS:
        ran = run(line, "--dry-run")
        assert ran.status == 0, (line, ran)
        *told, last = ran.err.splitlines()
        assert last == "Dry run: nothing was changed."
        said = told + ran.out.splitlines()[1:]
        assert said, line
        assert all(re.search("(?i)would|^Without --dry-run", each) for each in said), (line, ran)
    assert contents(db) == before

    assert {tuple(line.split()[:2]) for line in COMMANDS} == {
        (group.info.name, command.name)
        for group in (groups.workflow, groups.queue, groups.schedule)
        for command in group.registered_commands
        if "dry_run" in command.callback.__annotations__
    }
    assert run("workflow cancel waiting gone --dry-run --json").json == [
        {"workflow_id": "waiting", "outcome": "would_be_cancelled"},
        {"workflow_id": "gone", "outcome": "not_found"},
    ]
    assert run("queue delete jobs --dry-run").status == 1
    assert run("queue pause jobs").err == "Paused queue jobs.\n"
    assert contents(db) != before
