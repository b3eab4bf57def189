"""`continue_as_new`."""

from typing import Any, NoReturn

from dbos_pg.calls.sync_and_async import current_run
from dbos_pg.errors import InvalidArgument


def continue_as_new(*args: Any, **kwargs: Any) -> NoReturn:
    """Begin this workflow again with these arguments and an empty history. It is not awaited.

    Its id, its place in its queue, its unread messages, its events and its streams stay.
    """
    run = current_run("continue_as_new")
    run.check_builder("continue_as_new")
    if busy := run.calls_in_flight():
        raise InvalidArgument(
            f"continue_as_new was called with step {busy[0].step_id} ({busy[0].name!r}) in "
            "flight: wait for its result first, or cancel it"
        )
    arguments = run.definition.arguments
    input = run.format.dump_input(args, kwargs, arguments)
    # Arguments that do not fit must fail here, while there is a history to retry from.
    run.format.load_input(input, arguments)
    run.continue_as_new(input)
