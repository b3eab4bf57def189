import json
from contextvars import Context, ContextVar
from uuid import UUID, uuid4

import psycopg
import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.support import wait_until
from tests.workflows.helpers import PARKED, column, wait_for_status

tenant = ContextVar("tenant", default=None)
locale = ContextVar("locale", default=None)
unlisted = ContextVar("unlisted", default=None)


def under(values, function, *args, **kwargs):
    def call():
        for variable, value in values.items():
            variable.set(value)
        return function(*args, **kwargs)

    return Context().run(call)


def enqueue_from_sql(db, name, context):
    with db.transaction():
        db.execute("select set_config('dbos.context', %s, true)", [context])
        return column(db, "select dbos.enqueue(%s)", name)[0]


@pytest.mark.parametrize("queue", [None, "jobs"])
def test_they_reach_steps_children_replays_generations_and_forks(
    make_app, flavour, calls, crash_once, queue
):
    app = make_app(context_vars=[tenant, locale])

    @dbos.step(timeout=30)
    @flavour
    def look():
        return [tenant.get(), locale.get(), unlisted.get()]

    @app.workflow
    @flavour
    def child():
        return (yield look())

    @app.workflow
    @flavour
    def parent(is_first):
        if is_first:
            dbos.continue_as_new(False)
        own = yield look()
        crash_once()
        locale.set("fr")
        return [own, tenant.get(), (yield child.options(queue=queue)())]

    app.queue("jobs")
    with app:
        handle = under({tenant: "acme", unlisted: 1}, parent.options(queue=queue).start, True)
        expected = [["acme", None, None], "acme", ["acme", "fr", None]]
        assert (handle.result(30), handle.status().context) == (expected, {"tenant": "acme"})
        fork = under({tenant: "other"}, app.fork_workflow, handle.workflow_id)
        assert app.retrieve_workflow(fork).result(30) == expected


def test_none_leaks_to_the_next_run_on_a_thread(make_app, flavour):
    app = make_app(context_vars=[tenant], max_threads=1, max_tasks=1)

    @app.workflow
    @flavour
    def look():
        found = tenant.get()
        tenant.set("left behind")
        return found

    with app:
        names = ["a", None, "b", None]
        handles = [under({tenant: name} if name else {}, look.start) for name in names]
        assert [handle.result(30) for handle in handles] == names


def test_sql_and_clients_set_them_and_unlisted_ones_are_passed_on(
    make_app, db, database_url, caplog
):
    app = make_app(context_vars=[tenant])

    @app.workflow
    def child():
        return tenant.get()

    @app.workflow
    def parent():
        return child()

    with app, dbos.Client(database_url, context_vars=[tenant]) as client:
        assert under({tenant: [1, "'é"]}, client.enqueue, "parent").result(30) == [1, "'é"]
        started = enqueue_from_sql(db, "parent", '{"tenant": "acme", "request": 7}')
        assert app.retrieve_workflow(started).result(30) == "acme"
        [its_child] = app.list_workflows(parent_id=started)
        assert its_child.context == {"tenant": "acme", "request": 7}
        # The setting is now empty, and not unset.
        assert app.retrieve_workflow(*column(db, "select dbos.enqueue('child')")).result(30) is None
    assert caplog.text.count("context has 'request'") == 1


@pytest.mark.parametrize("text", ["acme", '"acme"', "[1]", json.dumps({"a": "x" * 8192})])
def test_sql_refuses_a_bad_context(db, text):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=r"context (must be|is 8)"):
        enqueue_from_sql(db, "job", text)


def test_a_value_comes_back_as_it_was_or_is_refused(make_app, db):
    app = make_app(context_vars={tenant: UUID, locale: None})
    given = uuid4()

    @app.workflow
    def look():
        return tenant.get() == given

    with app:
        assert under({tenant: given}, look)
        with pytest.raises(dbos.SerializationError, match=r"context_vars=\{locale: UUID\}"):
            under({locale: given}, look)
        with pytest.raises(dbos.SerializationError, match="context variable 'locale'"):
            under({locale: object()}, look)
        with pytest.raises(dbos.InvalidArgument, match="NUL"):
            under({locale: "\0"}, look)
        assert len(app.list_workflows()) == 1
        with pytest.raises(dbos.SerializationError, match="context variable 'tenant'"):
            app.retrieve_workflow(enqueue_from_sql(db, "look", '{"tenant": 7}')).result(30)


def test_one_that_no_longer_fits_parks_a_workflow_under_way(make_app, suspended):
    @dbos.workflow
    def wait():
        dbos.recv(timeout=3600)

    before, after = make_app(context_vars=[tenant]), make_app(context_vars={tenant: int})
    for app in (before, after):
        app.register(wait)
    with before:
        under({tenant: "acme"}, wait.options(workflow_id="w").start)
        suspended("w")
    with after:
        after.send("w", 1)
        wait_for_status(after.retrieve_workflow("w"), PARKED)


def test_a_debounced_workflow_has_the_context_of_its_input(make_app, db):
    app = make_app(context_vars=[tenant])

    @app.workflow
    def save(name):
        return [name, tenant.get()]

    with app:
        for name in "ab":
            handle = under({tenant: name}, save.debounce("key", 60).start, name)
        Clock(db).jump(61)
        wait_until(lambda: handle.status().status == "SUCCESS")
        assert handle.result() == ["b", "b"]


@pytest.mark.parametrize("given", [tenant, "tenant", ["tenant"], [tenant, ContextVar("tenant")]])
def test_a_bad_list_is_refused(given):
    with pytest.raises(dbos.InvalidArgument, match="context_vars"):
        dbos.DBOS("shop", context_vars=given)


@pytest.mark.parametrize("kind", [dbos.step, dbos.transaction])
def test_what_a_step_sets_ends_with_it_as_a_replay_would_not_see_it(make_app, flavour, kind):
    app = make_app(context_vars=[tenant, locale])

    @kind
    @flavour
    def switch(connection=None):
        tenant.set("other")
        locale.set("fr")

    @app.workflow
    @flavour
    def child():
        return [tenant.get(), locale.get()]

    @app.workflow
    @flavour
    def parent():
        yield switch()
        return [tenant.get(), (yield child())]

    with app:
        assert under({tenant: "acme"}, parent.start).result(30) == ["acme", ["acme", None]]
