"""How to tell from each engine's own tables what it has done."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ledger:
    waiting: str
    is_drained: str
    totals: str
    """Workflows finished, steps recorded, and seconds from the first claim to the last finish."""


# dbos_pg and the official SDK keep their state in the same tables.
DBOS = Ledger(
    waiting="select count(*) from dbos.workflow_status where status = 'ENQUEUED'",
    is_drained="""
        select not exists (select from dbos.workflow_status where status = 'ENQUEUED')
            and not exists (select from dbos.workflow_status where status = 'PENDING')
    """,
    totals="""
        select
            count(*) filter (where status = 'SUCCESS'),
            (select count(output) from dbos.operation_outputs where error is null),
            (max(completed_at) - min(started_at_epoch_ms)) / 1000.0
        from dbos.workflow_status
    """,
)
ABSURD = Ledger(
    waiting="select count(*) from absurd.t_bench where state = 'pending'",
    is_drained="""
        select not exists (select from absurd.r_bench where state in ('pending', 'running'))
    """,
    totals="""
        select
            count(*) filter (where state = 'completed'),
            (select count(state) from absurd.c_bench),
            extract(epoch from max(completed_at) - min(started_at))
        from absurd.r_bench
    """,
)
PGQUEUER = Ledger(
    waiting="select count(*) from pgqueuer where status = 'queued'",
    is_drained="select not exists (select from pgqueuer)",
    totals="""
        select
            count(*) filter (where status = 'successful'),
            0,
            extract(epoch from max(created) - min(created) filter (where status = 'picked'))
        from pgqueuer_log
    """,
)
