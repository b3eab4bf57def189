"""Installs an engine on each node of a Citus cluster, and on its coordinator what forwards to them.

Each server changes in one transaction, and the coordinator last, so a repeat finishes the job.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg
from psycopg import sql

from dbos_pg.db import citus
from dbos_pg.db.connection import Connection, Settings, open_connection
from dbos_pg.db.installer import LOCK_TIMEOUT_SECONDS, SQL_DIRECTORY, install
from dbos_pg.db.schema_name import rename
from dbos_pg.errors import DBOSError, InvalidArgument, SchemaError

_SAME_TABLE = "nullif(to_regclass(%s) = to_regclass(%s), false)"
_LOCAL_CHANGES = (
    "set local citus.enable_ddl_propagation = off; set local dbos.migrates_cluster = on; "
    "set local check_function_bodies = off; set local standard_conforming_strings = on; "
    "set local client_min_messages = warning"
)


@dataclass(frozen=True)
class _Plan:
    tenants: str
    table_prefix: str
    schedule_node: int
    wait: float


def install_cluster(
    coordinator: Connection, settings: Settings, tenants: str | None, wait: float | None
) -> bool:
    """True if that changed anything. `tenants` is needed the first time. Raises SchemaError."""
    with _explaining("the coordinator"):
        nodes = _checked_nodes(coordinator)
        plan = _plan(coordinator, nodes, tenants, wait or LOCK_TIMEOUT_SECONDS)

    changed, faults = False, []
    for node in nodes:
        try:
            with _explaining(f"node {node}"), open_connection(node.settings(settings)) as there:
                changed |= _install_node(there, coordinator, plan)
        except DBOSError as error:
            faults.append(str(error))
    if faults:
        raise SchemaError(" ".join([*faults, "Run it again to finish."]))

    with _explaining("the coordinator"), coordinator.transaction():
        return _install(coordinator, plan, "coordinator/*.sql", "forwarding/*.sql") or changed


def _checked_nodes(coordinator: Connection) -> list[citus.Node]:
    if not _has(coordinator, "to_regproc('pg_catalog.citus_is_coordinator')"):
        raise InvalidArgument("--colocate-with is for Citus, which this database does not have")
    if not _has(coordinator, "nullif(pg_catalog.citus_is_coordinator(), false)"):
        raise InvalidArgument("this is not the coordinator of a Citus cluster")
    if not (nodes := citus.nodes(coordinator)):
        raise InvalidArgument("this cluster has no node but its coordinator")
    return nodes


def _plan(
    coordinator: Connection, nodes: list[citus.Node], given: str | None, wait: float
) -> _Plan:
    tenants, schedule_node = _membership(coordinator) or (None, None)
    if tenants is None and _has_engine(coordinator):
        raise InvalidArgument(
            "the coordinator has an engine of its own in this schema. Choose another with --schema"
        )
    if tenants and given and not _has(coordinator, _SAME_TABLE, tenants, given):
        raise InvalidArgument(f"this cluster is colocated with {tenants!r}, which cannot change")

    with coordinator.transaction():
        coordinator.execute("select set_config('dbos.tenants', %s, true)", [tenants or given])
        _run_files(coordinator, "setup.sql")
        [(prefix,)] = coordinator.execute("select current_setting('dbos.table_prefix')")
    numbers = [node.number for node in nodes]
    return _Plan(
        str(tenants or given),
        prefix,
        schedule_node if schedule_node in numbers else numbers[0],
        wait,
    )


def _install_node(node: Connection, coordinator: Connection, plan: _Plan) -> bool:
    script = None
    if not _has_engine(node) and _membership(coordinator):
        [(script,)] = coordinator.rows("select dbos._settings_for_new_node()", [])
    with node.transaction():
        changed = _install(node, plan, "node/*.sql")
        if script:
            node.execute(sql.SQL(script), prepare=False)
    return changed


def _install(server: Connection, plan: _Plan, *patterns: str) -> bool:
    server.execute(_LOCAL_CHANGES, prepare=False)
    known = _membership(server)
    if not install(server, plan.wait) and known and known[1] == plan.schedule_node:
        return False
    server.execute("select set_config('lock_timeout', %s, true)", [f"{plan.wait:g}s"])
    _run_files(server, "common/*.sql")
    joining = [plan.tenants, plan.table_prefix, plan.schedule_node]
    server.execute("select dbos._join_cluster(%s, %s, %s)", joining)
    install(server, plan.wait)
    _run_files(server, *patterns)
    return True


def _run_files(server: Connection, *patterns: str) -> None:
    for pattern in patterns:
        for file in sorted((SQL_DIRECTORY / "citus").glob(pattern)):
            text = rename(file.read_text(encoding="utf-8"), server.schema)
            server.execute(sql.SQL(text), prepare=False)


def _membership(server: Connection) -> tuple[str, int] | None:
    if not _has(server, "to_regproc('dbos._membership')"):
        return None
    [(tenants, node)] = server.rows("select tenants, schedule_node from dbos._membership()", [])
    return tenants, node


def _has_engine(server: Connection) -> bool:
    return _has(server, "to_regproc('dbos._now_ms')")


def _has(server: Connection, expression: str, *parameters: object) -> bool:
    return bool(server.rows(f"select {expression} is not null", parameters)[0][0])


@contextmanager
def _explaining(server: str) -> Iterator[None]:
    try:
        yield
    except InvalidArgument:
        raise
    except (psycopg.Error, DBOSError) as error:
        cause = error.diag.message_primary if isinstance(error, psycopg.Error) else None
        raise SchemaError(f"cannot migrate {server}: {str(cause or error).rstrip('.')}.") from error
