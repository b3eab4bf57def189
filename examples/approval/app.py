"""An expense waits three days for a decision, and no worker need be up meanwhile.

Run `dbos-pg worker examples.approval.app:app`, and then in psql:

    select dbos.enqueue('expense', '["Ada", 120]', workflow_id => 'expense-7');
    select dbos.get_event('expense-7', 'question');
    select dbos.send_message('expense-7', '{"approved": true, "by": "Grace"}', 'decision');
    call dbos.wait_workflow('expense-7');
"""

from dataclasses import dataclass
from datetime import timedelta

import dbos_pg as dbos

app = dbos.DBOS("expenses", strict=True)


@dataclass
class Decision:
    approved: bool
    by: str


@dbos.step
def reimburse(employee: str, amount: int) -> None:
    print(f"Paid ${amount} to {employee}", flush=True)


@app.workflow
def expense(employee: str, amount: int) -> str:
    dbos.set_event("question", f"May {employee} have ${amount}?")
    decision = dbos.recv("decision", timeout=timedelta(days=3), type=Decision)
    if decision is None:
        return "expired"
    if not decision.approved:
        return f"refused by {decision.by}"
    reimburse(employee, amount)
    return f"approved by {decision.by}"
