import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

import pytest

import dbos_pg as dbos
from tests.support import wait_until

mark = ContextVar("mark", default=None)


def where():
    with suppress(RuntimeError):
        return asyncio.current_task()
    return threading.current_thread()


class Recording(dbos.Middleware):
    def __init__(self):
        self.seen = {"start": [], "workflow": [], "step": []}

    @contextmanager
    def _record(self, hook, info):
        token, error = mark.set(where()), None
        try:
            yield
        except BaseException as raised:
            error = type(raised).__name__
            raise
        finally:
            mark.reset(token)
            self.seen[hook].append((info, error))

    def start(self, start):
        return self._record("start", start)

    def workflow(self, run):
        return self._record("workflow", run)

    def step(self, attempt):
        return self._record("step", attempt)


@pytest.fixture
def recording():
    return Recording()


def test_hooks_wrap_each_run_attempt_and_start(make_app, recording, flavour, calls, suspended):
    app = make_app(middleware=[recording])

    @dbos.step(max_attempts=2, retry_interval=0, timeout=30)
    @flavour
    def flaky():
        if dbos.step_status().attempt == 1:
            raise ConnectionError
        return mark.get() is where()

    @dbos.transaction
    @flavour
    def write(connection):
        return mark.get() is where()

    @app.workflow
    @flavour
    def child():
        raise LookupError

    @app.workflow(name="parent")
    @flavour
    def parent(is_first):
        if is_first:
            dbos.continue_as_new(False)
        here = [mark.get() is where(), (yield flaky()), (yield write())]
        with pytest.raises(LookupError):
            yield child()
        yield calls.recv(timeout=None)
        return here

    with app:
        handle = parent.options(workflow_id="w", queue=app.queue("jobs")).start(True)
        wait_until(lambda: len(app.list_workflow_steps("w")) >= 4)
        suspended("w")
        wait_until(lambda: recording.seen["workflow"][-1][0].outcome == "suspended")
        app.send("w", 1)
        assert handle.result(30) == [True] * 3

    runs = [
        (run.outcome, run.is_replay, error)
        for run, error in recording.seen["workflow"]
        if run.workflow_id == "w"
    ]
    assert runs[:2] == [("continued", False, None), ("suspended", False, None)]
    assert runs[-1] == ("returned", True, None)
    others = [
        (run.outcome, error) for run, error in recording.seen["workflow"] if run.name != "parent"
    ]
    assert others == [("raised", "LookupError")]
    assert [
        (each.step_id, each.attempt, each.is_transaction, error)
        for each, error in recording.seen["step"]
    ] == [(0, 1, False, "ConnectionError"), (0, 2, False, None), (1, 1, True, None)]
    starts = [
        (each.queue, each.parent_id, each.workflow_ids) for each, _ in recording.seen["start"]
    ]
    assert sorted(starts, key=str) == [("jobs", None, ["w"]), (None, "w", ["w-1.2"])]


def test_a_hook_is_on_the_thread_or_task_of_any_kind_of_step(make_app, recording):
    app = make_app(middleware=[recording])

    def look():
        return mark.get() is where()

    async def look_async():
        return look()

    @app.workflow
    async def body():
        return [
            await dbos.run_step_async("in a thread", look),
            await dbos.run_step_async("a lambda", lambda: look_async()),
            await dbos.step(look).start().result_async(),
        ]

    with app:
        assert body.start().result(30) == [True] * 3


def test_an_async_attempt_takes_an_async_hook_and_the_first_is_outermost(make_app):
    order = []

    class Awaiting(dbos.Middleware):
        def __init__(self, name):
            self.name = name

        @asynccontextmanager
        async def step(self, attempt):
            order.append(self.name)
            yield await asyncio.sleep(0)
            order.append(self.name)

    app = make_app(middleware=[Awaiting("outer"), Awaiting("inner")])

    @app.workflow
    async def body():
        await dbos.run_step_async("async", asyncio.sleep, 0)
        with pytest.raises(dbos.InvalidArgument, match="step must give a context manager"):
            await dbos.run_step_async("sync", int)

    with app:
        body.start().result(30)
    assert order == ["outer", "inner", "inner", "outer"]


def test_a_hook_can_refuse_but_not_swallow(make_app, flavour):
    class Meddling(dbos.Middleware):
        def step(self, attempt):
            if attempt.name == "forbidden":
                raise PermissionError
            return suppress(Exception)

        def workflow(self, run):
            return suppress(Exception)

    app = make_app(middleware=[Meddling()])

    @flavour
    def fail():
        raise LookupError

    @app.workflow
    @flavour
    def body():
        with pytest.raises(PermissionError):
            yield dbos.step(name="forbidden")(fail)()
        yield dbos.step(name="allowed")(fail)()

    with app, pytest.raises(LookupError):
        body.start().result(30)


def test_a_start_hook_adds_context_and_a_connection(make_app, db, database_url):
    class InTransaction(dbos.Middleware):
        @contextmanager
        def start(self, start):
            start.connection = db
            mark.set("stamped")
            yield

    settings = {"middleware": [InTransaction()], "context_vars": [mark]}
    app = make_app(**settings)

    @app.workflow
    def job():
        return mark.get()

    with app, dbos.Client(database_url, **settings) as client:
        with db.transaction(force_rollback=True):
            job.start()
            client.enqueue("job")
        with pytest.raises(dbos.InvalidArgument, match=r"use start\(\)"):
            job()
        assert app.list_workflows() == []
        assert job.start().result(30) == "stamped"
        assert mark.get() is None


def test_a_childs_start_replays_as_it_went_whatever_its_hook_says_now(
    make_app, flavour, crash_once, caplog
):
    class Quota(dbos.Middleware):
        @contextmanager
        def start(self, start):
            if start.parent_id and (start.name == "refused") != crash_once.has_crashed:
                raise PermissionError
            yield
            if start.name == "late":
                raise LookupError

    app, runs = make_app(middleware=[Quota()]), []
    names = "refused", "allowed", "late"
    children = [app.workflow(name=name)(flavour(lambda: 0)) for name in names]

    @app.workflow
    @flavour
    def parent():
        runs.append(seen := [])
        for child in children:
            try:
                seen.append((yield child()))
            except (PermissionError, LookupError) as error:
                seen.append(type(error))
        crash_once()

    with app:
        parent.start().result(30)
        assert {each.name for each in app.list_workflows()} == {"parent", "allowed", "late"}
    assert runs == [[PermissionError, 0, 0]] * 2
    assert "a start hook failed after" in caplog.text


def test_a_step_hook_reaches_the_transaction_that_it_is_in(make_app, flavour):
    class Tenancy(dbos.Middleware):
        @contextmanager
        def step(self, attempt):
            found.append(dbos.current_transaction())
            yield

    app, found = make_app(middleware=[Tenancy()]), []

    @dbos.transaction
    @flavour
    def look(connection):
        return found[0] is dbos.current_transaction()

    @app.workflow
    @flavour
    def body():
        return (yield look())

    with app:
        assert body.start().result(30) is True


def test_what_is_no_middleware_is_refused():
    class Undecorated(dbos.Middleware):
        def step(self, attempt):
            yield

    for given, why in (
        ([Recording], "instances"),
        (Recording(), "list"),
        ([Undecorated()], "@con"),
    ):
        with pytest.raises(dbos.InvalidArgument, match=why):
            dbos.DBOS("shop", middleware=given)
