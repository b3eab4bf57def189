"""An install beside backups, other migrations, odd settings and a silent network."""

import lzma
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from dbos_pg.db import install_stalls, installer
from dbos_pg.db.install_stalls import INSTALL_LOCK
from dbos_pg.db.installer import install, require_installed, script
from dbos_pg.errors import DatabaseUnavailable, SchemaError
from tests.install.freeze import RELEASES
from tests.install.schemas import psql, value, wait_until_watching
from tests.support import wait_until, wait_until_blocked
from tests.support.awkward import as_superuser
from tests.support.proxy import Proxy

LONG = 100


def released_script():
    return lzma.decompress((RELEASES / "0.1.0.sql.xz").read_bytes()).decode()


@pytest.fixture
def url(empty_database_url):
    return as_superuser(empty_database_url)


@pytest.fixture
def released(server, url, connect):
    psql(server, url, released_script())
    return connect(url)


@pytest.fixture
def start_dump(server, url):
    """Starts a pg_dump that keeps its locks, since nobody reads its output."""
    dumps = []

    def start_dump():
        dumps.append(subprocess.Popen([server.binaries / "pg_dump", url], stdout=subprocess.PIPE))
        # It writes only once it has its locks, and the functions alone overfill a pipe.
        assert dumps[-1].stdout.read(1)
        return dumps[-1]

    yield start_dump
    for dump in dumps:
        dump.kill()
        dump.wait()
        dump.stdout.close()


@pytest.fixture
def threads():
    threads = ThreadPoolExecutor()
    yield threads
    threads.shutdown(wait=False)


def test_a_migration_waits_for_pg_dump_and_holds_nobody_up(
    released, url, connect, start_dump, threads
):
    dump, upgrader = start_dump(), connect(url)
    with pytest.raises(SchemaError, match=r"held by pg_dump \(pid \d+\), and changed nothing"):
        install(upgrader, 0.1)

    upgrade = threads.submit(install, upgrader, LONG)
    wait_until_watching(released, upgrader)
    with pytest.raises(SchemaError, match="pg_dump"):
        install(released, 0.1)
    with released.transaction():
        released.execute("lock table dbos.workflow_status in row exclusive mode nowait")
    released.execute("set lock_timeout = 1")
    released.execute("select dbos.enqueue('job', queue_name => 'jobs')")

    dump.communicate()
    assert dump.returncode == 0
    assert upgrade.result() is True


def test_nobody_queues_behind_an_upgrade_that_waits_for_a_vacuum(released, url, connect, threads):
    vacuum, upgrader = connect(url, autocommit=False), connect(url)
    vacuum.execute("lock table dbos.workflow_status in share update exclusive mode")
    upgrade = threads.submit(install, upgrader, LONG)
    wait_until_blocked(released, upgrader)

    released.execute("set lock_timeout = 1")
    released.execute("select dbos.enqueue('job', queue_name => 'jobs')")

    vacuum.rollback()
    assert upgrade.result() is True


def test_an_upgrade_gives_way_to_a_transaction_that_came_late(released, url, connect, threads):
    early, late = connect(url, autocommit=False), connect(url, autocommit=False)
    upgrader = connect(url)
    early.execute("select from dbos.workflow_status")
    upgrade = threads.submit(install, upgrader, LONG)
    wait_until_watching(released, upgrader)
    late.execute("select from dbos.workflow_status")
    early.rollback()
    has_tried = f"select backend_xid from pg_stat_activity where pid = {upgrader.info.backend_pid}"
    wait_until(lambda: value(released, has_tried))

    released.execute("select dbos.enqueue('job', queue_name => 'jobs')")

    late.rollback()
    assert upgrade.result() is True


def test_an_upgrade_reads_and_rewrites_no_table_that_grows(released):
    # Past the size up to which it builds the index for listings.
    released.execute(
        """insert into dbos.workflow_status (workflow_uuid, status, request)
        select generate_series(1, 26000), 'SUCCESS', repeat('x', 1850)"""
    )
    tables = """select relname, relfilenode from pg_class
        where relnamespace = 'dbos'::regnamespace and relkind in ('r', 'i')"""
    before = dict(released.execute(tables))
    old_tables = value(released, "select array_agg(oid) from pg_class where relkind = 'r'")
    with released.transaction():
        # The counts may include those of this session's earlier transactions.
        scans = """select relname, seq_scan + coalesce(idx_scan, 0) from pg_stat_xact_user_tables
            where relid = any(%s::oid[]) and relname <> 'dbos_pg_migrations'"""
        scans_before = dict(released.execute(scans, [old_tables]))
        released.execute(
            script()
            .removeprefix("begin;")
            .removesuffix("commit;\n")
            .replace("set local transaction_isolation = 'read committed';", "")
        )
        assert dict(released.execute(scans, [old_tables])) == scans_before

    require_installed(released)
    assert dict(released.execute(tables)).items() >= before.items()
    assert "missing_index" in value(released, "select array_agg(problem) from dbos.problems")


def test_roles_keep_what_they_had(released):
    rights = """select rolname, proname from pg_roles, pg_proc
        where rolname = any(%s) and pronamespace = 'dbos'::regnamespace and proname !~ '^_'
            and has_function_privilege(pg_roles.oid, pg_proc.oid, 'execute')"""
    roles = {
        level: f"{level}_{uuid.uuid4().hex}"
        for level in ("producer", "reader", "operator", "worker", "support")
    }
    for level, role in roles.items():
        released.execute(f"create role {role}")
        if level != "support":
            released.execute("select dbos.grant_access(%s, %s)", [role, level])
    # This one has gained a parameter.
    released.execute(f"grant execute on function dbos.retry_workflow to {roles['support']}")
    before = set(released.execute(rights, [[*roles.values()]]))

    install(released)

    after = set(released.execute(rights, [[*roles.values()]]))
    assert after >= before
    old_names = {name for _, name in before}
    # A producer has these for its own workflows alone.
    results = """select proname from dbos._listed_routines(), pg_proc
        where oid = signature and level = 'results'"""
    own = {(roles["producer"], name) for (name,) in released.execute(results)}
    assert not {(role, name) for role, name in after - before - own if name in old_names}
    assert (roles["reader"], "read_history") in after


@pytest.mark.parametrize("way", ["install", "script"])
def test_short_timeouts_on_the_database_fail_no_install(server, url, connect, way):
    db = connect(url)
    db.execute(
        """create function pause() returns event_trigger language plpgsql
            as 'begin perform pg_sleep(1.1); end';
        create event trigger pause on ddl_command_start when tag in ('CREATE SCHEMA')
            execute function pause()"""
    )
    db.execute(f"alter database {db.info.dbname} set statement_timeout = 1000")

    if way == "script":
        psql(server, url, script())
    else:
        upgrader = connect(url)
        install(upgrader)
        assert value(upgrader, "show statement_timeout") == "1s"

    require_installed(db)


@pytest.mark.parametrize("way", ["install", "script"])
def test_an_administrator_needs_only_to_be_able_to_act_as_the_owner(server, url, connect, way):
    db, owner, admin = connect(url), f"owner_{uuid.uuid4().hex}", f"admin_{uuid.uuid4().hex}"
    db.execute(f"create role {owner}; create role {admin} noinherit in role {owner}")
    db.execute(f"grant create on database {db.info.dbname} to {owner}; set role {owner}")
    install(db)
    db.execute("update dbos.dbos_pg_migrations set revision = 0")
    db.execute(f"reset role; set session authorization {admin}")

    if way == "script":
        db.execute(script())
    else:
        assert install(db) is True

    assert value(db, "select current_user") == admin
    require_installed(db)


def test_an_administrator_reads_the_owners_table_as_the_owner(url, connect):
    db, owner = connect(url), f"owner_{uuid.uuid4().hex}"
    db.execute(f"create role {owner}; create schema dbos authorization {owner}; set role {owner}")
    db.execute(
        """create function dbos.report() returns integer language plpgsql
            as $$ begin raise warning '%', current_user; return 9999; end $$;
        create view dbos.dbos_pg_migrations as select dbos.report() as migration, 9999 as revision;
        reset role"""
    )
    readers = []
    db.add_notice_handler(lambda notice: readers.append(notice.message_primary))

    assert install(db) is False

    assert readers == [owner]


def test_a_first_install_lets_an_official_sdk_finish_its_index(url, connect, threads):
    official, builder, ours = connect(url), connect(url), connect(url)
    official.execute("create schema dbos")
    official.execute(installer.migration_files()[0].read_text())
    official.execute("select pg_advisory_lock(%s)", [INSTALL_LOCK])
    first_install = threads.submit(install, ours, LONG)
    has_begun = f"select query <> '' from pg_stat_activity where pid = {ours.info.backend_pid}"
    wait_until(lambda: value(official, has_begun))

    for _ in range(20):
        builder.execute("create index concurrently on dbos.workflow_status (name)")
    official.execute("select pg_advisory_unlock(%s)", [INSTALL_LOCK])

    assert first_install.result() is True


@pytest.mark.parametrize(
    ("trap", "request_text"),
    [
        ("stall_request", b"dbos_pg_migrations"),
        ("stall_request", b"pg_try_advisory_xact_lock("),
        ("stall_reply", b"-- Installs or upgrades"),
    ],
)
def test_a_silent_connection_fails_an_install_and_frees_its_locks(
    url, connect, monkeypatch, trap, request_text
):
    monkeypatch.setattr(install_stalls, "LOOK_SECONDS", 0.5)
    with Proxy(url) as proxy:
        getattr(proxy, trap)(request_text)
        with pytest.raises(DatabaseUnavailable, match="went silent"):
            install(connect(proxy.url))

        monkeypatch.undo()
        assert install(connect(url), LONG) is True


def test_a_slow_install_is_not_taken_for_a_silent_one(released, url, connect, threads, monkeypatch):
    looks, look = [], install_stalls._is_any_install_at_work
    monkeypatch.setattr(install_stalls, "LOOK_SECONDS", 2)
    monkeypatch.setattr(
        install_stalls, "_is_any_install_at_work", lambda it: looks.append(it) or look(it)
    )
    holder = connect(url, autocommit=False)
    holder.execute("select from dbos.queues")
    upgrade = threads.submit(install, released, LONG)

    wait_until(lambda: len(looks) > install_stalls.LOOKS or upgrade.done())
    holder.rollback()

    assert upgrade.result() is True
