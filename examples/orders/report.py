"""Sets the engine's record of each order beside the requests that the services received."""

import psycopg
from rich import box
from rich.console import Console
from rich.table import Table

ORDERS = """
    select workflow_id, input -> 'namedArgs' ->> 'item', status, executor_id
    from dbos.workflows
    order by workflow_id
"""
WORKERS_OF_EACH_STEP = """
    select array_agg(request.worker order by request.id)
    from dbos.steps as step
    join requests as request on (request.order_id, request.action) = (step.workflow_id, step.name)
    where step.workflow_id = %s
    group by step.step_id
    order by step.step_id
"""
PAYMENTS = "select count(distinct key) from requests where action = 'charge'"

LEGEND = """\
   [green]replayed[/]   recorded before the crash, so its result was read back
   [yellow]cut short[/]  not yet recorded, so it ran again with the same idempotency key
"""


def show(db: psycopg.Connection, console: Console) -> bool:
    """Print who ran each step, and say whether every order finished and was paid for once."""
    orders = db.execute(ORDERS).fetchall()
    table = Table("order", "status", "reserve", "charge", "ship", box=box.SIMPLE_HEAD)
    for order_id, item, status, finisher in orders:
        steps = db.execute(WORKERS_OF_EACH_STEP, [order_id])
        cells = [_describe_step(workers, finisher) for [workers] in steps]
        table.add_row(f"{order_id} {item}", status, *cells)
    console.print(table)
    console.print(LEGEND, soft_wrap=True)

    finished = sum(status == "SUCCESS" for _, _, status, _ in orders)
    [payments] = db.execute(PAYMENTS).fetchone()
    console.print(
        f"{finished} of {len(orders)} orders finished, and the bank took {payments} payments.",
        style="bold",
    )
    return finished == payments == len(orders)


def _describe_step(workers: list[str], finisher: str) -> str:
    if len(workers) > 1:
        return f"[yellow]{workers[0]} cut short, then {workers[-1]}[/]"
    if workers != [finisher]:
        return f"[green]{workers[0]}, replayed[/]"
    return finisher
