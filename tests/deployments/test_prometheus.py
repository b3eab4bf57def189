"""A real Prometheus scrapes the dashboard, with the settings and rules that are shipped."""

import re
import shutil
import subprocess
import uuid
from pathlib import Path

import httpx
import pytest
from psycopg.conninfo import make_conninfo

from tests.deployments.dashboards import free_port, start_dashboard, wait_for_port
from tests.deployments.helpers import program
from tests.sql.engine import Worker, call, enqueue
from tests.support import wait_until
from tests.support.awkward import as_superuser
from tests.ui.helpers import MARKUP, TOKEN, open_dashboard
from tests.ui.timings_helpers import add_ends, count_ends

EXAMPLE = Path(__file__).parents[2] / "examples" / "prometheus"
RULES = (EXAMPLE / "alerts.yml").read_text()
ALERTS = set(re.findall(r"- alert: (\w+)", RULES))
NAME = f"{MARKUP}\n"


def promtool(*arguments, cwd=EXAMPLE, text=None):
    command = [program("promtool"), *arguments]
    ended = subprocess.run(command, cwd=cwd, input=text, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


@pytest.fixture
def traffic(db):
    """Something for every metric to report. No workflow has ended yet."""
    call(db, "register_queue", "jobs")
    worker = Worker(db, "w", workflows=[{"name": "job"}, {"name": NAME}], lease="1 hour")
    worker.checkpoint(worker.take("running"), output="1")
    enqueue(db, "stuck", queue_name="unregistered")
    count_ends(db)


@pytest.fixture
def prometheus(traffic, db, database_url, spawn, tmp_path):
    """It scrapes two copies of the dashboard, whose role is only a reader."""
    role = f"reader_{uuid.uuid4().hex}"
    db.execute(f"create role {role} login")
    call(db, "grant_access", role, "reader")
    url = make_conninfo(as_superuser(database_url), options=f"-c role={role}")
    targets = ", ".join(f'"127.0.0.1:{start_dashboard(spawn, url)}"' for _ in range(2))

    settings = (EXAMPLE / "prometheus.yml").read_text()
    settings, count = re.subn(r"targets: .*", f"targets: [{targets}]", settings)
    assert count == 1
    settings = "global: {evaluation_interval: 1s}\n" + settings.replace("30s", "2s")
    (tmp_path / "prometheus.yml").write_text(settings)
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    shutil.copy(EXAMPLE / "alerts.yml", tmp_path)
    promtool("check", "config", "prometheus.yml", cwd=tmp_path)

    port = free_port()
    spawn(
        program("prometheus"),
        *("--config.file=prometheus.yml", "--storage.tsdb.path=data"),
        f"--web.listen-address=127.0.0.1:{port}",
    )
    wait_for_port(port)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as api:
        wait_until(lambda: api.get("/-/ready").is_success)
        yield api


def ask(prometheus, path, **parameters):
    return prometheus.get(f"/api/v1/{path}", params=parameters).raise_for_status().json()["data"]


def values(prometheus, query, **parameters):
    found = ask(prometheus, "query", query=query, **parameters)["result"]
    return [float(series["value"][1]) for series in found]


def test_rates_and_quantiles_are_right_and_the_rules_find_their_metrics(prometheus, db):
    ends = 'dbos_workflow_ends_total{workflow!="job"}'
    wait_until(lambda: values(prometheus, f"sum by (instance) ({ends})") == [0, 0])

    add_ends(db, NAME, 80, wait_ms=100, run_ms=2000)
    add_ends(db, NAME, 20, status="ERROR", wait_ms=101, run_ms=30_000)
    count_ends(db)
    wait_until(lambda: values(prometheus, f"sum by (instance) ({ends})") == [100, 100])
    add_ends(db, NAME, 100, wait_ms=100, run_ms=2000)
    db.execute("select dbos.delete_workflow(workflow_id) from dbos.workflows where name <> 'job'")
    count_ends(db)
    wait_until(lambda: values(prometheus, f"sum by (instance) ({ends})") == [200, 200])

    assert set(values(prometheus, f"resets({ends}[1h])")) == {0}
    for series in ask(prometheus, "query", query=f"{ends}[1h]")["result"]:
        assert series["metric"]["workflow"] == NAME
        # From the first sample to the last, so that nothing is extrapolated.
        first, last = series["values"][0][0], series["values"][-1][0]
        span_ms = round((last - first) * 1000) + 1
        own = f'workflow!="job", instance="{series["metric"]["instance"]}"'

        def at_last(query, own=own, span_ms=span_ms, last=last):
            query = query.replace("OWN", own).replace("SPAN", f"{span_ms}ms")
            return values(prometheus, query, time=last)

        outcome = series["metric"]["outcome"]
        amount = {"succeeded": 180, "failed": 20, "cancelled": 0}[outcome]
        rate = at_last(f'rate(dbos_workflow_ends_total{{OWN, outcome="{outcome}"}}[SPAN])')
        assert rate == pytest.approx([amount / (last - first)], 0.01)

        quantile = "histogram_quantile({}, rate(dbos_workflow_{}_seconds_bucket{{OWN}}[SPAN]))"
        # Prometheus interpolates: 180 runs are from 1 to 2.5 s, and 20 from 25 to 50 s.
        assert at_last(quantile.format(0.45, "run")) == pytest.approx([1.75], 0.01)
        assert at_last(quantile.format(0.95, "run")) == pytest.approx([37.5], 0.01)
        assert at_last(quantile.format(0.45, "queue_wait")) == pytest.approx([0.075], 0.01)
        assert at_last("dbos_workflow_run_seconds_sum{OWN}") == [960]

    selectors = set(re.findall(r"\b(?:dbos_\w+|up(?=\{))(?:\{.*?\})?", RULES))
    assert len(selectors) > 10
    assert [selector for selector in selectors if not values(prometheus, selector)] == []
    assert set(re.findall(r"\$labels\.(\w+)", RULES)) <= set(ask(prometheus, "labels"))

    def states():
        [group] = ask(prometheus, "rules")["groups"]
        return {rule["name"]: (rule["health"], rule["state"]) for rule in group["rules"]}

    raised = {"DbosProblem", "DbosWorkflowsFailing"}
    expected = {name: ("ok", "pending" if name in raised else "inactive") for name in ALERTS}
    wait_until(lambda: states() == expected)


def test_promtool_finds_no_fault_in_the_metrics(traffic, db, database_url):
    add_ends(db, NAME, 3, wait_ms=5, run_ms=10**9)
    count_ends(db)

    promtool("check", "metrics", text=open_dashboard(database_url).get("/metrics").text)


def test_each_rule_is_shown_to_fire_and_not_to():
    cases = (EXAMPLE / "alerts_test.yml").read_text()

    promtool("check", "rules", "alerts.yml")
    promtool("test", "rules", "alerts_test.yml")
    assert set(re.findall(r"alertname: (\w+),.*exp_alerts: \[\]", cases)) == ALERTS
    assert set(re.findall(r"alertname: (\w+)\n.*\n +exp_alerts:\n +- ", cases)) == ALERTS
