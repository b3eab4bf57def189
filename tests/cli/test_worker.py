import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.support import wait_until
from tests.support.processes import DBOS_PG, is_alive

HERE = Path(__file__).parent
SERVING = "serving shop:app"


@pytest.fixture
def worker(spawn, database_url):
    def worker(*options):
        command = (*DBOS_PG, "worker", "shop:app", "--database-url", database_url, *options)
        return spawn(*command, cwd=HERE)

    return worker


def enqueue(db, workflow, argument, queue="orders"):
    query = "select dbos.enqueue_workflow(%s, %s, array[%s::json])"
    return db.execute(query, [workflow, queue, json.dumps(argument)]).fetchone()[0]


def status(db, workflow_id):
    return db.execute("select status from dbos.workflow_result(%s)", [workflow_id]).fetchone()[0]


def serving_pids(process, count):
    process.wait_for_log(SERVING, count)
    return [int(pid) for pid in re.findall(rf"INFO (\d+) \S+ {SERVING}", process.log)]


@pytest.mark.parametrize("processes", [1, 2])
def test_until_empty_drains_the_queues_and_exits(db, worker, processes):
    ids = [enqueue(db, "greet", f"guest {number}") for number in range(10)]

    process = worker("--until-empty", "--processes", processes)

    assert process.wait() == 0
    assert {status(db, workflow_id) for workflow_id in ids} == {"SUCCESS"}
    assert len(set(serving_pids(process, processes))) == processes


def test_serves_only_the_named_queues(db, worker):
    ids = [enqueue(db, "greet", "Ada", queue) for queue in ("orders", "refunds", "reports")]

    names = ("orders", "refunds", "Reports", "(default)")
    process = worker("--until-empty", *(f"--queue={name}" for name in names))

    assert process.wait() == 0
    assert re.findall(r"not registered: (.*?)\.", process.log) == ["'Reports'"]
    assert [status(db, workflow_id) for workflow_id in ids] == ["SUCCESS", "SUCCESS", "ENQUEUED"]


def test_log_lines_name_their_workflow(db, worker):
    workflow_id = enqueue(db, "greet", "Ada")

    process = worker("--until-empty")

    assert process.wait() == 0
    assert f"shop [{workflow_id}]: greeting Ada" in process.log
    assert f"dbos_pg.cli.worker: {SERVING}" in process.log


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize("stop", ["press_ctrl_c", "terminate"])
def test_a_signal_lets_the_running_step_be_recorded(db, worker, tmp_path, stop, processes):
    enqueue(db, "hold", str(tmp_path / "go"))
    process = worker("--processes", processes)
    process.wait_for_log(SERVING, processes)
    process.wait_for_log("waiting for the file")

    getattr(process, stop)()
    process.wait_for_log("shutting down", processes)
    (tmp_path / "go").touch()

    assert process.wait() == 0
    assert db.execute("select count(*) from dbos.steps").fetchone() == (1,)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_second_signal_exits_without_waiting_for_the_step(db, worker, tmp_path, processes):
    enqueue(db, "hold", str(tmp_path / "never"))
    process = worker("--processes", processes)
    pids = serving_pids(process, processes)
    process.wait_for_log("waiting for the file")
    process.terminate()
    process.wait_for_log("shutting down", processes)

    process.terminate()

    assert process.wait() == 128 + signal.SIGTERM
    wait_until(lambda: not any(map(is_alive, pids)))


def test_the_children_end_when_the_parent_is_killed(worker):
    parent = worker("--processes", 2)
    children = serving_pids(parent, 2)
    assert all(map(is_alive, children))

    parent.kill()

    wait_until(lambda: not any(map(is_alive, children)))


def test_one_dead_child_stops_the_rest_and_fails_the_command(worker):
    parent = worker("--processes", 2)
    victim, survivor = serving_pids(parent, 2)

    os.kill(victim, signal.SIGKILL)

    assert parent.wait() == 1
    assert f"error: worker process {victim} died of signal 9" in parent.log
    assert not is_alive(survivor)


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("shop", "MODULE:APP"),
        ("shop.py:app", "MODULE:APP"),
        ("no_such.module:app", "found no module no_such.module"),
        ("shop:missing", "has no attribute missing"),
        ("shop:time", "is a module, not a dbos_pg.DBOS"),
        ("shop:app", "dbos-pg dev"),
    ],
)
def test_a_bad_app_or_no_database_is_one_line(spawn, target, complaint):
    process = spawn(*DBOS_PG, "worker", target, cwd=HERE)

    assert process.wait() == 1
    [line] = process.log.splitlines()
    assert complaint in line


def test_an_error_inside_the_apps_module_keeps_its_traceback(spawn, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_dependency")

    process = spawn(*DBOS_PG, "worker", "broken:app")

    assert process.wait() == 1
    assert 'broken.py", line 1' in process.log
    assert "No module named 'no_such_dependency'" in process.log
