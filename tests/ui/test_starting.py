import enum
import html
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest

from tests.support.awkward import as_superuser
from tests.support.waiting import wait_until, wait_until_blocked
from tests.ui.helpers import MARKUP, TOKEN, open_dashboard


class Size(enum.Enum):
    ONE = 1
    TEXT = "1"


@dataclass
class Parcel:
    weight: Decimal
    parcel: str = "box"
    tags: list[str] = field(default_factory=list)


class Refund(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId", gt=0)
    amounts: list[Decimal] = []


@pytest.fixture
def received(app):
    """The arguments of each run."""
    calls = []

    @app.workflow(name="every")
    def every(
        text: str = "unset",
        maybe: str | None = "unset",
        count: int | None = 5,
        share: Annotated[float, pydantic.Field(le=1)] = 0.5,
        price: Decimal | None = None,
        either: float | str = "unset",
        flag: bool | None = True,
        size: Size = Size.ONE,
        mode: Literal["", "a"] = "a",
        day: date | None = None,
        at: datetime | None = None,
        clock: time | None = None,
        length: timedelta | None = None,
        key: uuid.UUID | None = None,
        items: list[int] | None = None,
        untyped=None,
    ):
        calls.append(locals())

    @app.workflow(name="ship")
    def ship(parcel: Parcel):
        calls.append(parcel)

    @app.workflow(name="refund")
    def refund(*, refund: Refund):
        calls.append(refund)

    @app.workflow(name="add")
    def add(*terms: int):
        calls.append(terms)

    app.queue("mail")
    app.queue("tenants", partition_concurrency=1)
    app.launch()
    return calls


def start(dashboard, name, **boxes):
    data = {box.replace("__", "."): typed for box, typed in boxes.items()}
    return dashboard.post("/start", params={"name": name}, data=data)


def ids(db):
    return [row[0] for row in db.execute("select workflow_id from dbos.workflows")]


def said(page):
    return html.unescape(page.text)


def test_the_workflow_gets_exactly_what_was_typed(dashboard, received):
    cases = [
        ("text", "007", None, "007"),
        ("text", "\r\n a\r\nb ", None, "\n a\nb "),
        ("text", "null", None, "null"),
        ("text", "", None, "unset"),
        ("text", "", "empty", ""),
        ("maybe", "", "null", None),
        ("maybe", "", "absent", "unset"),
        ("maybe", "typed", "null", "typed"),
        ("count", " 007 ", None, 7),
        ("count", "0", None, 0),
        ("count", str(-(2**80) - 1), None, -(2**80) - 1),
        ("count", "", "null", None),
        ("share", ".25", None, 0.25),
        ("share", "1", None, 1.0),
        ("price", "19.90", None, Decimal("19.90")),
        ("price", "0.1" + "0" * 40 + "1", None, Decimal("0.1" + "0" * 40 + "1")),
        ("either", "1.5", None, 1.5),
        ("either", '"1.5"', None, "1.5"),
        ("flag", "false", None, False),
        ("flag", "null", None, None),
        ("flag", "", None, True),
        ("size", '"1"', None, Size.TEXT),
        ("mode", '""', None, ""),
        ("day", "2026-01-31", None, date(2026, 1, 31)),
        ("at", "2026-01-31 9:00 UTC", None, datetime(2026, 1, 31, 9, tzinfo=UTC)),
        ("at", "2026-01-31 09:00", None, datetime(2026, 1, 31, 9, tzinfo=UTC)),
        ("clock", "9:30", None, time(9, 30)),
        ("length", "400d 1h30m", None, timedelta(days=400, minutes=90)),
        ("key", "F" * 32, None, uuid.UUID("f" * 32)),
        ("items", "[1,\r\n 9007199254740993]", None, [1, 2**53 + 1]),
        ("untyped", '{"b": null, "a": " "}', None, {"b": None, "a": " "}),
    ]
    for name, typed, if_empty, wanted in cases:
        received.clear()
        boxes = {f"arg.{name}": typed, f"empty.{name}": if_empty or ""}
        assert "Started." in start(dashboard, "every", **boxes).text, (name, typed)
        [call] = wait_until(lambda: received)
        assert str(call[name]) == str(wanted), name
        assert (type(call[name]), call[name]) == (type(wanted), wanted)


def test_a_mistake_is_named_beside_its_box_and_what_was_typed_is_kept(dashboard, received, db):
    cases = [
        ("arg.count", "1,000", "whole number"),
        ("arg.count", "1.0", "whole number"),
        ("arg.count", "9" * 5000, "4,300 digits"),
        ("arg.share", "nan", "must be a number"),
        ("arg.share", "1e999", "float's range"),
        ("arg.share", "1.5", "at most 1"),
        ("arg.price", "19,90", "with a point"),
        ("arg.day", "31/01/2026", "a date"),
        ("arg.length", "1M", "minutes or months"),
        ("arg.items", "7", "JSON array"),
        ("arg.untyped", "hello", "double quotes"),
        ("arg.untyped", "[NaN]", "no NaN"),
        ("arg.untyped", '{"a": 1, "a": 2}', "twice"),
        ("arg.untyped", "[" * 200 + "]" * 200, "128 levels"),
        ("delay", "soon", "a duration"),
        ("delay", "10 min", "needs a queue"),
        ("priority", "9" * 30, "from 1 to"),
        ("queue_name", "tenants", "needs a partition_key"),
        ("attributes", "[1]", "attributes must be"),
    ]
    for box, typed, problem in cases:
        page = start(dashboard, "every", arg__text=MARKUP, **{box: typed})
        assert page.status_code == 400, (box, typed)
        assert problem in said(page), (box, typed)
        assert typed in said(page)
        assert MARKUP in said(page)
        assert "<img src=x>" not in page.text
    assert "one of the choices" in start(dashboard, "every", arg__size="2").text
    assert "is required" in start(dashboard, "ship").text
    assert "have changed" in start(dashboard, "every", shape="older").text
    assert ids(db) == []


def test_a_sole_record_has_a_box_for_each_field_in_order(dashboard, received):
    boxes = re.findall(r'name="arg\.(\w+)"', dashboard.get("/start?name=ship").text)
    assert boxes == ["weight", "parcel", "tags"]

    start(dashboard, "ship", arg__weight="1.50", arg__parcel="tube")
    wait_until(lambda: received)
    start(dashboard, "refund", arg__orderId="7", arg__amounts='["0.10"]')
    wait_until(lambda: received[1:])

    assert received == [Parcel(Decimal("1.50"), "tube"), Refund(orderId=7, amounts=["0.10"])]
    assert "more than 0" in start(dashboard, "refund", arg__orderId="0").text
    rounded = start(dashboard, "refund", arg__orderId="7", arg__amounts="[0.12345678901234567891]")
    assert "send a decimal as a string" in rounded.text


def test_required_text_is_empty_only_by_choice(app, dashboard):
    @app.workflow(name="echo")
    def echo(text: str):
        return text

    app.launch()

    assert "is required" in start(dashboard, "echo").text
    start(dashboard, "echo", workflow_id="w", empty__text="empty")
    assert app.retrieve_workflow("w").result() == ""


def test_other_signatures_take_json(dashboard, received):
    start(dashboard, "add", arg__arguments="[1, 2, 3]")

    assert wait_until(lambda: received) == [(1, 2, 3)]
    assert "array or object" in start(dashboard, "add", arg__arguments="1").text


@pytest.mark.parametrize(
    "schema", ["not json", "[]", '{"properties": {"a": true, "b": {"$ref": 1}}, "required": 1}']
)
def test_a_strange_schema_still_has_a_form(dashboard, db, schema):
    db.execute(
        "select dbos.register_worker('w', %s, jsonb_build_array(jsonb_build_object("
        "'name', %s::text, 'description', %s::text, 'arguments_schema', %s::text)))",
        [MARKUP, MARKUP, MARKUP, schema],
    )

    for page in (dashboard.get("/start"), dashboard.get("/start", params={"name": MARKUP})):
        assert MARKUP in said(page)
        assert "<img src=x>" not in page.text
    assert "Started." in start(dashboard, MARKUP).text


def test_options_reach_the_row_and_the_audit_log(database_url, db, received):
    dashboard = open_dashboard(database_url, token=TOKEN)
    dashboard.auth = ("on-call", TOKEN)
    options = {"queue_name": "tenants", "partition_key": "007", "priority": "3", "delay": "1h"}

    for _ in range(2):
        start(dashboard, "every", workflow_id=" w ", timeout="90s", **options)

    assert db.execute(
        "select workflow_id, status, queue_name, partition_key, priority, timeout"
        " from dbos.workflows"
    ).fetchall() == [("w", "DELAYED", "tenants", "007", 3, timedelta(seconds=90))]
    entries = db.execute("select action, actor from dbos.list_audit_log('w')")
    assert entries.fetchall() == [("enqueue", "on-call")]


def test_a_double_click_starts_one_but_a_changed_form_starts_another(dashboard, received, db):
    start(dashboard, "every", form_key="k", arg__count="1")
    assert "Started once" in start(dashboard, "every", form_key="k", arg__count="1").text
    assert len(ids(db)) == 1

    start(dashboard, "every", form_key="k", arg__count="2")
    assert len(ids(db)) == 2


def test_of_two_starts_at_once_only_one_is_new(received, connect, db):
    first, second = connect(autocommit=False), connect()
    call = "select outcome from dbos.audited_enqueue('add', workflow_id => 'w')"

    assert first.execute(call).fetchone() == ("enqueued",)
    with ThreadPoolExecutor() as pool:
        later = pool.submit(second.execute, call)
        wait_until_blocked(db, second)
        first.commit()
    assert later.result().fetchone() == ("already_exists",)


def test_an_id_that_exists_says_so(dashboard, received, db):
    start(dashboard, "every", workflow_id="w")

    assert "nothing new was started" in start(dashboard, "every", workflow_id="w").text
    changed = start(dashboard, "every", workflow_id="w", arg__count="1")
    assert (changed.status_code, "with other arguments" in changed.text) == (409, True)
    other = start(dashboard, "add", workflow_id="w")
    assert (other.status_code, "already belongs" in other.text) == (409, True)
    assert ids(db) == ["w"]


def test_the_engines_warnings_are_shown(dashboard, received):
    page = start(dashboard, "every", queue_name="mial")

    assert "Started. Warning: Queue 'mial' is not registered" in said(page)


def test_a_reader_sees_the_arguments_and_is_offered_nothing(database_url, db, received):
    role = f"reader_{db.info.dbname}"
    db.execute(f"create role {role}")
    db.execute("select dbos.grant_access(%s, 'reader')", [role])
    db.execute("select dbos.enqueue('add', workflow_id => 'w', queue_name => 'idle')")
    db.execute("select dbos.send_message('w', '\"hello\"')")
    db.execute(f"alter database {db.info.dbname} set role = {role}")
    dashboard = open_dashboard(as_superuser(database_url))

    for path, text in (("/start?name=ship", "weight"), ("/talk?id=w", "hello")):
        page = dashboard.get(path)
        assert text in page.text
        assert 'method="post"' not in page.text
    assert start(dashboard, "add").status_code == 403
    assert dashboard.post("/send?id=w", data={"message": "1"}).status_code == 403
    db.execute(f"alter database {db.info.dbname} reset role")
