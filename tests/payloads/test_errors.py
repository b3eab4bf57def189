import json
import subprocess
import sys
import traceback
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from dbos_pg.errors import PortableError, QueueDeduplicated, SerializationError, WorkflowCancelled
from tests.payloads.shop import Size, nested, portable


class Declined(Exception):
    def __init__(self, *, code, amount):
        super().__init__(f"declined {amount}")
        self.code, self.amount = code, amount


@dataclass(frozen=True)
class OutOfStock(Exception):
    item: str
    size: Size


class Slotted(Exception):
    __slots__ = ("left", "unset")

    def __init__(self, left):
        self.left = left

    def __str__(self):
        return f"{self.left} left"


class BadResponse(Exception):
    def __init__(self, response):
        super().__init__()
        self.response = response

    def __str__(self):
        return f"status {self.response.status}"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


class Signup(BaseModel):
    age: int = Field(gt=0)
    name: str

    @field_validator("name")
    @classmethod
    def taken(cls, name):
        raise ValueError("taken")


class Private(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)
    pin: int


def raised(fn, *args, **kwargs):
    try:
        fn(*args, **kwargs)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def replayed(error):
    return portable.load_error(portable.dump_error(error))


def test_the_envelope_opens_with_the_portable_fields():
    assert portable.dump_error(Declined(code=51, amount=Decimal("9.50"))).startswith(
        '{"name":"Declined","message":"declined 9.50","code":51,"data":{"code":51,"amount":"9.50"},'
    )


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (Declined(code="funds", amount=Decimal("9.50")), "args code amount"),
        (OutOfStock("tea", Size.SMALL), "args item size"),
        (Slotted((1, 2)), "left"),
        (KeyError(("a", 1)), "args"),
        (KeyError(object()), ""),
        (ValueError("a\0b", {1: b"\xff"}, float("inf")), "args"),
        (OSError(2, "gone", "a.txt"), "args errno strerror filename filename2"),
        (TimeoutError("slow"), "args errno"),
        (QueueDeduplicated("held", "order-1"), "workflow_id"),
        (subprocess.CalledProcessError(1, ["ls"], b"out"), "returncode cmd output"),
        (raised(b"\xff".decode), "args object start reason"),
        (raised(json.loads, "{"), "msg pos"),
        (raised(compile, "(", "a.py", "exec"), "filename lineno"),
        (raised(getattr, [], "nope"), "name"),
        (raised(Signup, age=0, name="Al"), "title"),
        (raised(Signup.model_validate_json, "{}"), "title"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_error_comes_back_as_itself(error, attributes):
    for loaded in (replayed(error), replayed(replayed(error))):
        assert type(loaded) is type(error)
        assert str(loaded) == str(error)
        for name in attributes.split():
            assert getattr(loaded, name) == getattr(error, name)


def test_text_survives_the_loss_of_what_it_was_made_from():
    loaded = replayed(replayed(BadResponse(SimpleNamespace(status=503))))
    assert isinstance(loaded, BadResponse)
    assert (str(loaded), loaded.response) == ("status 503", None)


def test_a_group_keeps_its_members():
    loaded = replayed(ExceptionGroup("all", [KeyError("a"), ExceptionGroup("in", [Slotted(2)])]))
    assert str(loaded) == "all (2 sub-exceptions)"
    assert loaded.subgroup(Slotted).exceptions[0].exceptions[0].left == 2


def test_a_validation_error_keeps_its_details():
    loaded = replayed(raised(Signup, age=object(), name="Al"))
    assert isinstance(loaded, ValidationError)
    assert [(line["type"], line["loc"]) for line in loaded.errors()] == [
        ("int_type", ("age",)),
        ("value_error", ("name",)),
    ]


def test_hidden_input_is_not_stored():
    assert "hunter2" not in portable.dump_error(raised(Private, pin="hunter2"))


def test_a_database_error_keeps_its_diagnostics(db):
    db.execute("create table seats (n int constraint one_each unique)")
    error = raised(db.execute, "insert into seats values (1), (1)")
    loaded = replayed(replayed(error))
    assert type(loaded) is psycopg.errors.UniqueViolation
    assert (str(loaded), loaded.sqlstate) == (str(error), "23505")
    assert loaded.diag.constraint_name == "one_each"


class Refused(Exception): ...


def test_a_class_that_takes_its_bases_name_stays_itself():
    both = type("Refused", (Refused, ConnectionError), {"__module__": __name__})
    for cls in (both, Refused):
        assert type(portable.load_error(portable.dump_error(cls("no")))) is cls


def test_a_local_class_is_the_callers_own():
    def body(depth):
        class Local(Exception): ...

        text = portable.dump_error(Local())
        newer = body(depth - 1) if depth else []
        assert type(portable.load_error(text)) is Local
        return [Local, *newer]

    body(2)


def test_a_scripts_class_is_found_when_the_script_is_imported(tmp_path):
    (tmp_path / "till.py").write_text(
        "from dbos_pg.payloads import Formats\n"
        "portable = Formats().get(None)\n"
        "class Jammed(Exception): ...\n"
        "if __name__ == '__main__': print(portable.dump_error(Jammed()))\n"
    )
    text = subprocess.check_output([sys.executable, "till.py"], cwd=tmp_path)
    reader = "from till import *; assert type(portable.load_error(input())) is Jammed"
    subprocess.run([sys.executable, "-c", reader], cwd=tmp_path, input=text, check=True)


def test_an_unloaded_class_is_portable_and_is_passed_on_whole():
    envelope = json.loads(portable.dump_error(Declined(code=51, amount=2))) | {"module": "this"}
    loaded = portable.load_error(json.dumps(envelope))
    assert "this" not in sys.modules
    assert type(loaded) is PortableError
    assert (loaded.name, loaded.message, loaded.code) == ("Declined", "declined 2", 51)
    assert loaded.data == {"code": 51, "amount": 2}
    assert json.loads(portable.dump_error(loaded)) == envelope


@pytest.mark.parametrize("name", ["SystemExit", "KeyboardInterrupt", "print", "dict"])
def test_only_exceptions_are_instantiated(name, capsys):
    envelope = {"name": name, "message": "m", "module": "builtins", "qualname": name, "args": [1]}
    assert type(portable.load_error(json.dumps(envelope))) is PortableError
    assert not capsys.readouterr().out


def test_only_the_engine_names_a_class_by_name_alone(db):
    [text] = db.execute("select dbos._engine_error('WorkflowCancelled', 'too late')").fetchone()
    for loaded in (portable.load_error(text), replayed(portable.load_error(text))):
        assert (type(loaded), str(loaded)) == (WorkflowCancelled, "too late")
    assert type(portable.load_error('{"name":"WorkflowCancelled","message":""}')) is PortableError


@pytest.mark.parametrize("text", ["boom", "", "[1]", '{"a":1}', "[" * 100_000], ids=len)
def test_text_that_is_no_envelope_is_the_message(text):
    loaded = portable.load_error(text)
    assert (type(loaded), str(loaded)) == (PortableError, text)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ValueError("\ud800"), "surrogate"),
        (Unprintable, "no words"),
        (lambda: PortableError("m", data=object()), r"error\.data"),
        (lambda: ValueError("x" * 2**25), "64 MiB"),
    ],
)
def test_an_error_that_cannot_be_stored_is_replaced(make, cause):
    error = make()
    with pytest.raises(SerializationError, match=f"{cause}.*was {type(error).__name__}"):
        raise portable.load_error(portable.dump_error(error).encode().decode())


def test_attributes_that_are_not_plain_do_not_cost_the_class():
    error = ValueError("m")
    error.itself, error.file, error.deep, error.kept = error, sys.stdin, nested(200), 1
    loaded = replayed(error)
    assert type(loaded) is ValueError
    assert vars(loaded) == {"itself": None, "file": None, "deep": None, "kept": 1}


def test_the_traceback_is_shown_and_does_not_grow():
    def charge_card():
        error = ValueError("no")
        error.add_note("try again")
        raise error

    def reraise(text):
        raise portable.load_error(text)

    text = portable.dump_error(raised(charge_card))
    again = raised(reraise, text)
    assert "in charge_card" in "".join(traceback.format_exception(again))
    assert portable.dump_error(again) == text


@settings(deadline=None, database=None)
@given(
    st.dictionaries(
        st.sampled_from(["name", "message", "data", "args", "attributes", "engine", "traceback"]),
        st.sampled_from([None, True, 1, "Any", "\ud800", [], [{"x": 1}], {"args": {}}]),
    )
)
def test_any_envelope_loads_and_can_be_stored_again(changes):
    envelope = json.loads(portable.dump_error(OSError(2, "gone"))) | changes
    loaded = portable.load_error(json.dumps(envelope))
    assert isinstance(loaded, Exception)
    assert json.loads(portable.dump_error(loaded).encode())["name"]
