"""Which commands `workflow`, `queue` and `schedule` have."""

from collections.abc import Callable

import typer

from dbos_pg.cli import (
    bulk_actions,
    inspecting,
    managing,
    messages,
    producing,
    queues,
    schedules,
    steps,
    versions,
)
from dbos_pg.cli.dry_run import with_dry_run
from dbos_pg.cli.family import family
from dbos_pg.cli.filters import with_selection
from dbos_pg.cli.options import DiscreetCommand
from dbos_pg.cli.schema_option import with_schema

# These only read, but for `ask` and `run`, which get nowhere unless they commit.
_NO_DRY_RUN = {
    *("list", "count", "failures", "show", "family", "steps", "running_steps", "messages"),
    *("explain", "result", "ask", "run"),
}


def _group(name: str, help: str, **commands: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(name=name, help=help, no_args_is_help=True)
    for command, function in commands.items():
        add = group.command(command.replace("_", "-"), cls=DiscreetCommand)
        add(with_schema(function if command in _NO_DRY_RUN else with_dry_run(function)))
    return group


workflow = _group(
    "workflow",
    "Look at, start and steer workflows.",
    list=inspecting.list_workflows,
    count=inspecting.count,
    failures=inspecting.failures,
    show=inspecting.show,
    steps=steps.steps,
    running_steps=steps.running_steps,
    family=family,
    messages=messages.list_messages,
    explain=inspecting.explain,
    result=inspecting.result,
    enqueue=producing.enqueue,
    send=producing.send,
    ask=producing.ask,
    discard_message=messages.discard,
    cancel=with_selection(managing.cancel),
    resume=with_selection(managing.resume),
    retry=with_selection(managing.retry),
    retry_now=with_selection(managing.retry_now),
    rewind=with_selection(managing.rewind),
    fork=with_selection(managing.fork, refuses_families=True),
    delete=with_selection(managing.delete),
    move=versions.move,
)
bulk = _group(
    "bulk",
    "Follow and stop the bulk actions that --spread starts.",
    list=bulk_actions.list_actions,
    show=bulk_actions.show,
    run=bulk_actions.run,
    stop=bulk_actions.stop,
)
queue = _group(
    "queue",
    "Look at queues, and set their limits.",
    list=queues.list_queues,
    register=queues.register,
    update=queues.update,
    pause=queues.pause,
    resume=queues.resume,
    delete=queues.delete,
)
schedule = _group(
    "schedule",
    "Look at and change cron schedules.",
    list=schedules.list_schedules,
    create=schedules.create,
    update=schedules.update,
    pause=schedules.pause,
    resume=schedules.resume,
    trigger=schedules.trigger,
    backfill=schedules.backfill,
    delete=schedules.delete,
)
