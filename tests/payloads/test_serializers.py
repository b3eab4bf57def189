import json
import pickle
import sys
from base64 import b64decode, b64encode
from fractions import Fraction
from types import SimpleNamespace

import pytest

import dbos_pg as dbos
from dbos_pg.payloads import Formats
from tests.workflows.helpers import CrashOnce, column


class Reversed:
    name = "reversed"

    def serialize(self, value):
        return json.dumps(value)[::-1]

    def deserialize(self, text):
        return json.loads(text[::-1])


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"card {card} was declined")
        self.code = code


class Missing(Exception):
    def __init__(self, item):
        super().__init__(f"no {item}")


def raised(error):
    try:
        raise error
    except Exception:
        return error


@pytest.mark.parametrize("serializer", ["py_pickle", Reversed()], ids=["pickle", "custom"])
def test_an_error_comes_back_as_its_class_whatever_its_constructor_takes(serializer):
    format = Formats(serializer).default
    for error in (Declined("visa", code=51), Missing("tea"), OSError(2, "gone"), KeyError("a\0")):
        loaded = format.load_error(format.dump_error(raised(error)))
        assert (type(loaded), str(loaded), vars(loaded)) == (type(error), str(error), vars(error))
        assert "raise error" in str(loaded.__cause__)


def test_pickled_errors_are_exchanged_with_plain_pickle():
    format = Formats("py_pickle").default
    text = format.dump_error(ValueError(Fraction(1, 3)))
    assert pickle.loads(b64decode(text)).args == format.load_error(text).args == (Fraction(1, 3),)
    assert format.load_error(b64encode(pickle.dumps(KeyError(7))).decode()).args == (7,)


def test_a_pickled_error_whose_class_is_gone_keeps_its_message(monkeypatch):
    format = Formats("py_pickle").default
    gone = type("Gone", (Exception,), {"__module__": "gone"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gone", SimpleNamespace(Gone=gone))
        text = format.dump_error(gone("no tea"))
    gone.__qualname__ = "Renamed"
    loaded = format.load_error(text)
    assert (type(loaded), loaded.name, str(loaded)) == (dbos.PortableError, "Gone", "no tea")


@pytest.mark.parametrize(
    ("serialize", "cause"),
    [
        (lambda value: 1 / 0, "ZeroDivisionError"),
        (lambda value: "a\0", "NUL"),
        (lambda value: "\ud800", "surrogate"),
        (lambda value: b"a", "gave bytes"),
        (lambda value: "a" * (2**26 + 1), "64 MiB"),
    ],
)
def test_what_cannot_be_stored_is_a_serialization_error(serialize, cause):
    format = Formats(SimpleNamespace(name="bad", serialize=serialize, deserialize=str)).default
    with pytest.raises(dbos.SerializationError, match=cause):
        format.dump(1)
    text = format.dump_error(raised(ValueError("secret")))
    assert "secret" not in text
    with pytest.raises(dbos.SerializationError, match=cause):
        raise format.load_error(text)


def test_a_mistaken_serializer_is_refused_by_name():
    for serializer, cause in [
        ("pickle", "'py_pickle'"),
        (Reversed, r"write Reversed\(\)"),
        ([], "empty"),
        ([Reversed(), Reversed()], "two serializers"),
        (SimpleNamespace(serialize=str, deserialize=str), "name"),
        (SimpleNamespace(name="portable_json", serialize=str, deserialize=str), "reserved"),
    ]:
        with pytest.raises(dbos.InvalidArgument, match=cause):
            dbos.DBOS("shop", serializer=serializer)


def test_each_workflow_keeps_its_format_and_replays_what_it_first_saw(make_app, database_url, db):
    app = make_app(serializer=["py_pickle", Reversed()])
    seen, crash_once = [], CrashOnce()

    @dbos.step
    def charge():
        raise Declined("visa", code=51)

    @app.workflow
    def halve(amount, *, by):
        dbos.set_event("amount", amount)
        return dbos.run_step("divide", lambda: amount / by)

    @app.workflow(serialization="reversed")
    def pay():
        try:
            charge()
        except Declined as error:
            seen.append((error.code, dbos.run_step("pair", lambda: (1, 2))))
        crash_once()
        charge()

    with (
        app,
        dbos.Client(database_url, "shop", serializer=["portable_json", "py_pickle"]) as client,
    ):
        handle = halve.options(workflow_id="pickled").start(Fraction(1, 3), by=2)
        assert handle.result() == client.retrieve_workflow("pickled").result() == Fraction(1, 6)
        assert client.get_event("pickled", "amount") == Fraction(1, 3)
        assert client.enqueue("halve", 3, named_args={"by": 2}).result() == 1.5
        with pytest.raises(dbos.SerializationError, match="do not fit halve"):
            client.enqueue("halve", serialization="py_pickle").result()
        with pytest.raises(Declined):
            pay()

    assert seen == [(51, [1, 2])] * 2
    assert not column(db, "select 1 from dbos.operation_outputs where error like '%visa%'")
    [stored] = column(db, "select inputs from dbos.workflow_input where workflow_uuid = 'pickled'")
    assert pickle.loads(b64decode(stored)) == {"args": (Fraction(1, 3),), "kwargs": {"by": 2}}


def test_events_and_streams_take_their_workflows_format_unless_one_is_named(make_app, db):
    app = make_app(serializer=["py_pickle", Reversed()])

    @app.workflow(serialization="reversed")
    def publish():
        for write in (dbos.set_event, dbos.write_stream):
            write("inherited", [1, 2])
            write("named", [1, 2], serialization="portable_json")

    with app:
        publish()

    for table in ("workflow_events", "streams"):
        query = f"select key, value, serialization from dbos.{table} order by key"
        assert db.execute(query).fetchall() == [
            ("inherited", "]2 ,1[", "reversed"),
            ("named", "[1,2]", "portable_json"),
        ]


def test_nothing_is_unpickled_without_opting_in(app, database_url, tmp_path):
    class MakesDirectory:
        def __reduce__(self):
            return (tmp_path / "unpickled").mkdir, ()

    app.workflow(name="echo")(lambda value: value)
    with app, dbos.Client(database_url, "shop", serializer="py_pickle") as client:
        with pytest.raises(dbos.WorkflowParked, match="py_pickle"):
            client.enqueue("echo", MakesDirectory()).result()
        with pytest.raises(dbos.UnknownSerialization, match="py_pickle"):
            app.enqueue("echo", 1, serialization="py_pickle")
    assert not (tmp_path / "unpickled").exists()
