"""examples/node's worker, as a real process beside a Python app."""

import signal
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from psycopg.conninfo import conninfo_to_dict

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.sql.engine import PARKED, call, rows, value
from tests.support import wait_until
from tests.support.workers import ROOT

EXAMPLE = ROOT / "examples" / "node"
PROGRAM = """
import { once } from "node:events";
import { serve } from "%s";

const hang = (name) => async ({ signal }) => {
  console.log(name);
  if (process.env.HANGS) await once(signal, "abort").then(() => console.log("aborted"));
  return name;
};
let failures = 2;

await serve("node", {
  steps: async ({ step }) => [
    await step(process.env.FIRST ?? "first", () => (console.log("first"), process.pid)),
    await step("second", hang("second")).catch(() => step("caught", () => console.log("caught"))),
  ],
  resize: async (_, url, width, { at }) => ({ url, width, at }),
  decline: ({ step }) => step("charge", () => Promise.reject(new RangeError("no funds"))),
  together: ({ step }) => Promise.all([step("a", () => 1), step("b", () => 2)]),
  halved: () => Promise.reject(new Error("😀".slice(0, 1))),
  async polling({ sleep }) {
    for (;;) await sleep("1 hour").catch(() => {});
  },
  async undoing({ step }) {
    try {
      return await step("charge", () => (failures-- > 1 ? Promise.reject("declined") : "paid"));
    } catch (error) {
      await step("undo", () => {});
      throw error;
    }
  },
  async talk({ step, sleep, receive, child }) {
    const flaky = () => (failures-- ? Promise.reject(new Error("down")) : "up");
    const state = await step("flaky", flaky, { attempts: 3, retryInterval: "10 ms" });
    await sleep("10 ms");
    const heard = [await receive("t"), await receive("t", "10 ms")];
    const inverses = [await child("invert", 4), await child("invert", 0).catch((e) => e.name)];
    return [state, ...heard, ...inverses];
  },
}, { lease: "2 s" });
"""


@dataclass
class Image:
    url: str
    width: int
    at: datetime


@dbos.external(application="node")
def resize(url: str, width: int = 100, *, at: datetime) -> Image: ...


@dbos.external(application="node")
async def steps() -> list: ...


@dbos.external(name="decline")
def charge() -> None: ...


@pytest.fixture
def node(db, database_url, spawn, tmp_path, make_role):
    assert (EXAMPLE / "node_modules").is_dir(), "run `make node`"
    (tmp_path / "program.mjs").write_text(PROGRAM % (EXAMPLE / "worker.js").as_uri(), "utf-8")
    role = make_role("producer", application="node")
    call(db, "grant_access", role, "worker", "mailer")
    given = conninfo_to_dict(database_url)
    login = {"PGHOST": given["host"], "PGPORT": given["port"], "PGDATABASE": given["dbname"]}

    def node(program="program.mjs", **env):
        known = len(rows(db, "table dbos.workers"))
        process = spawn("node", program, env=login | {"PGUSER": role, "PGPASSWORD": "secret"} | env)
        wait_until(lambda: len(rows(db, "table dbos.workers")) > known or process.poll())
        return process

    return node


def ended(db, id):
    return rows(db, "call dbos.wait_workflow(%s, '30 s')", id)[0]


def test_it_is_short_and_needs_only_pg():
    assert len((EXAMPLE / "worker.js").read_text().splitlines()) < 150
    assert '"dependencies": {\n    "pg": "^8.23.1"\n  }' in (EXAMPLE / "package.json").read_text()


@pytest.mark.parametrize("renames", [False, True])
def test_steps_survive_kill_9(db, node, renames):
    first = node(HANGS="1")
    id = value(db, "enqueue", "steps")
    wait_until(lambda: "second" in first.output)
    second = node(FIRST="renamed" if renames else "first")
    first.kill_group()
    status, output, error = ended(db, id)
    if renames:
        assert (status, second.output) == (PARKED, "")
        assert "step 0 is renamed, and was first" in error["message"]
    else:
        assert (output, second.output) == ([first.pid, "second"], "second\n")


def test_the_mailer(db, node):
    mailer = node(EXAMPLE / "mailer.js")
    id = value(db, "enqueue", "invite", '["ada@example.com"]')
    assert ended(db, id).output == {"mails": 2}
    mailer.send_signal(signal.SIGTERM)
    assert mailer.wait(30) == 0
    assert mailer.output == "Invited ada@example.com\nReminded ada@example.com\n"
    assert rows(db, "table dbos.workers") == []


def test_values_and_errors_cross_both_ways(db, app, node):
    at = datetime(2030, 1, 2, tzinfo=UTC)

    @app.workflow
    def invert(n: int) -> float:
        return 1 / n

    @app.workflow
    def parent() -> str:
        assert resize(at=at, url="a") == Image("a", 100, at)
        try:
            charge()
        except dbos.PortableError as error:
            return f"{error.name}: {error}"

    app.register(resize)
    node()
    app.launch()
    assert parent.start().result(30) == "RangeError: no funds"
    assert resize("b", 5, at=at) == Image("b", 5, at)
    with pytest.raises(dbos.SerializationError, match="widht"):
        resize("b", widht=5, at=at)
    talking = app.enqueue("talk")
    app.send(talking.workflow_id, "hello", "t")
    assert talking.result(30) == ["up", "hello", None, 0.25, "ZeroDivisionError"]
    assert rows(db, "select application from dbos.catalog where name = 'resize'") == [("node",)]


@pytest.mark.parametrize("ending", ["parent's deadline", "own deadline", "parent", "child"])
def test_deadlines_and_cancels_cross_both_ways(db, app, node, ending):
    @app.workflow
    async def parent() -> str:
        try:
            return await steps.options(timeout=3600 if ending == "own deadline" else dbos.INHERIT)()
        except dbos.AwaitedWorkflowCancelled:
            return "compensated"

    worker = node(HANGS="1")
    app.launch()
    timeout = 3600 if ending == "parent's deadline" else None
    parent.options(workflow_id="p", timeout=timeout).start()
    wait_until(lambda: "second" in worker.output)
    if "deadline" in ending:
        Clock(db).jump(3601)
    else:
        call(db, "cancel_workflow", "p" if ending == "parent" else "p-0", children=True)

    expected = ("CANCELLED", None) if "parent" in ending else ("SUCCESS", "compensated")
    assert (ended(db, "p")[:2], ended(db, "p-0").status) == (expected, "CANCELLED")
    wait_until(lambda: "aborted" in worker.output)
    assert ended(db, value(db, "enqueue", "decline")).status == "ERROR"
    assert worker.output == "first\nsecond\naborted\n"


def test_no_body_stops_the_worker_and_a_retry_goes_back_to_the_failure(db, node):
    worker = node()
    for name in ("polling", "halved", "undoing"):
        call(db, "enqueue", name, workflow_id=name)
    assert ended(db, "halved").error["message"] == "\ud83d"
    assert ended(db, "undoing").error["message"] == "declined"
    call(db, "retry_workflow", "undoing")
    assert ended(db, "undoing").output == "paid"
    assert "await each" in ended(db, value(db, "enqueue", "together")).error["message"]
    assert worker.poll() is None
