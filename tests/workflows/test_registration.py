"""Declaring workflows, and binding them to apps."""

import inspect
import types

import pytest

import dbos_pg as dbos


def make_module(name):
    module = types.ModuleType(name)
    exec("import dbos_pg\n@dbos_pg.workflow\ndef greet(who): return f'hi {who}'", vars(module))
    return module


class Mailer:
    def __init__(self, sender):
        self.sender = sender

    def send(self, to: str) -> str:
        return dbos.run_step("sign", self.sign, to)

    @dbos.step
    def sign(self, to: str) -> str:
        return f"{self.sender} to {to}"


def test_an_app_connects_to_nothing_until_launched(make_app, database_url, tmp_path):
    app = make_app(database_url=f"host={tmp_path}")
    app.queue("orders")
    greet = app.workflow(name="greet")(lambda: "hi")
    with pytest.raises(dbos.NotLaunched):
        greet()
    app.launch(database_url)
    assert greet() == "hi"
    app.shutdown()
    with pytest.raises(dbos.NotLaunched):
        greet.start()


def test_a_factory_binds_the_same_workflows_to_each_new_app(make_app):
    module = make_module("greetings")
    with pytest.raises(dbos.NotLaunched, match="register"):
        module.greet("Ada")

    for name, source in [("first", module), ("second", module.greet)]:
        app = make_app(name)
        app.register(source)
        app.register(source)
        with app:
            handle = module.greet.start("Ada")
            assert (handle.result(), handle.status().application) == ("hi Ada", name)


def test_two_functions_cannot_share_a_name(app):
    app.register(make_module("english"))
    with pytest.raises(dbos.WorkflowConflict, match=r"english.*french|french.*english"):
        app.register(make_module("french"))


def test_registering_something_else_is_refused(app):
    for source in (print, "greetings"):
        with pytest.raises(dbos.InvalidArgument, match="workflow"):
            app.register(source)


def test_bound_methods_are_told_apart_by_config_name(app, client):
    sales = app.workflow(Mailer("sales").send, config_name="sales")
    app.workflow(Mailer("support").send, config_name="support")
    with pytest.raises(dbos.WorkflowConflict):
        app.workflow(Mailer("other").send, config_name="sales")

    with app:
        handle = sales.start("Ada")
        assert handle.result() == "sales to Ada"
        class_name = handle.status().class_name
        queued = client.enqueue("send", "Bo", class_name=class_name, config_name="support")
        assert queued.result() == "support to Bo"


def test_decorators_keep_the_functions_face(app):
    def greet(who: str, *, loudly: bool = False) -> str:
        """Say hello."""
        return f"hi {who}"

    for decorated in (app.workflow(greet), dbos.workflow()(greet), dbos.step(greet)):
        assert decorated.__wrapped__ is greet
        assert (decorated.__name__, decorated.__doc__) == ("greet", "Say hello.")
        assert inspect.signature(decorated) == inspect.signature(greet)


def test_a_name_given_by_position_is_refused_with_the_fix(app):
    for decorator in (app.workflow, dbos.workflow, dbos.step):
        with pytest.raises(dbos.InvalidArgument, match="name="):
            decorator("greet")
