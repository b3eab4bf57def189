import functools
import json
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, NaiveDatetime, computed_field
from typing_extensions import TypedDict

from dbos_pg.errors import SerializationError
from dbos_pg.payloads import ANY, Hint
from tests.payloads.shop import Customer, GiftLine, Line, Member, Parcel, Size, holding, portable

NOON = datetime(2025, 6, 15, 12, tzinfo=UTC)


class Point(NamedTuple):
    x: int
    tag: bytes


class Scan(TypedDict):
    image: bytes


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    net: Decimal = Field(alias="netAmount")
    due: datetime

    @computed_field
    def gross(self) -> Decimal:
        return self.net * 2


class Shipment(BaseModel):
    parcel: Parcel


class Hidden(BaseModel):
    token: str | None = Field(None, exclude=True)


@dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


@dataclass
class Approved:
    by: str


@dataclass
class Rejected:
    by: str


@dataclass
class Tally:
    count: int = field(default=0, init=False)


def replayed(value, type_):
    hint = Hint.of(type_)
    text, first = portable.round_trip(value, hint)
    assert text == portable.dump(value)
    assert portable.load(text, hint) == first
    return first


PARCEL = Parcel(b"\xff", NOON, [Parcel(b"\xfe", NOON)])
PLAIN_PARCEL = Parcel(b"tea", NOON, [Parcel(b"milk", NOON)])
NAIVE = holding(NaiveDatetime, NOON.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("value", "type_"),
    [
        (PARCEL, Parcel),
        ((PARCEL, Shipment(parcel=PLAIN_PARCEL)), tuple[Parcel, Shipment]),
        (Point(1, b"\xff"), Point),
        ({"image": b"\xff"}, Scan),
        ({Size.SMALL: {Line("tea")}}, dict[Size, set[Line]]),
        (Invoice(netAmount=Decimal("1.10"), due=NOON), Invoice),
        (NAIVE, type(NAIVE)),
        (Member(name="Al", points=1), Customer | Member),
        ([1, 2], Iterable[int]),
        (None, Line | None),
        ("milk", bytes | str),
        (3, Annotated[int, []]),
    ],
)
def test_a_hint_rebuilds_the_value(value, type_):
    rebuilt = replayed(value, type_)
    assert rebuilt == value
    assert type(rebuilt) is type(value)


def test_without_a_hint_a_first_run_sees_plain_json():
    value = [(1, 2), {3: Size.SMALL}, Line("tea")]
    assert replayed(value, None) == [[1, 2], {"3": "s"}, {"item": "tea", "price": "0"}]


def test_a_first_run_gets_a_copy():
    value = [1]
    assert replayed(value, list) is not value


def test_a_naive_time_reads_as_utc():
    assert portable.load('["2025-06-15T12:00:00"]', Hint.of(list[datetime])) == [NOON]


def test_sql_null_reads_as_none():
    assert portable.load(None) is None
    assert portable.load(None, Hint.of(int | None)) is None


def test_a_union_keeps_its_order():
    assert type(portable.load('{"by":"Al"}', Hint.of(Approved | Rejected))) is Approved
    assert type(portable.load('{"by":"Al"}', Hint.of(Rejected | Approved))) is Rejected


def counted():
    tally = Tally()
    tally.count = 3
    return tally


@pytest.mark.parametrize(
    ("value", "type_", "message"),
    [
        ([GiftLine("tea")], list[Line], r"value\[0\]: .*without wrapping"),
        ({GiftLine("tea")}, set[Line], "GiftLine"),
        (Member(name="Al", points=1), Customer, "without points"),
        (Rejected("Al"), Approved | Rejected, "Rejected would come back as Approved"),
        ({"image": b"", "dpi": 300}, Scan, r"value\.dpi"),
        ({"name": "Al", "age": 3}, Customer, r"value\.age"),
        (Hidden(token="t"), Hidden, r"value\.token"),
        (Cents(1), Cents, r"value\.amount"),
        (counted(), Tally, "count"),
        (2**53 + 1, float, "rounded"),
        ([1, 1], set[int], "only 1 of its 2"),
        ({"item": "tea", "price": "free"}, Line, "does not fit Line: price: .*decimal"),
        (None, int, "does not fit int"),
    ],
)
def test_loss_and_misfit_are_refused(value, type_, message):
    with pytest.raises(SerializationError, match=message):
        portable.round_trip(value, Hint.of(type_))


@pytest.mark.parametrize("type_", [None, int])
@pytest.mark.parametrize("text", ["", "{", "[" * 100_000], ids=len)
def test_broken_text_is_refused(text, type_):
    with pytest.raises(SerializationError, match="JSON"):
        portable.load(text, Hint.of(type_))


def test_untyped_hints():
    def silent() -> None: ...

    assert Hint.of(None) is Hint.of(Any) is ANY
    for fn in (silent, lambda: 1, dict):
        assert portable.load("[1]", Hint.returned_by(fn)) == [1]


class Till:
    def ring(self, unknown: "Missing") -> "list[Line]": ...  # noqa: F821

    def later(self) -> Awaitable[list["Line"]]: ...

    __call__ = ring


@pytest.mark.parametrize(
    "fn",
    [Till().ring, Till().later, Till(), functools.partial(Till.ring), functools.cache(Till.ring)],
)
def test_only_the_return_annotation_is_resolved(fn):
    assert portable.load('[{"item":"tea"}]', Hint.returned_by(fn)) == [Line("tea")]


def test_a_hint_resolves_at_first_use():
    def make() -> "Later":
        return Later(1)

    hint = Hint.returned_by(make)
    with pytest.raises(SerializationError, match=r"type hint Later of .*make"):
        hint.resolve()

    @dataclass
    class Later:
        n: int

    assert portable.round_trip(make(), hint)[1] == Later(1)


@dataclass
class Unfinished:
    part: "Missing"  # noqa: F821


@pytest.mark.parametrize(("type_", "named"), [(Till, "Till"), (Unfinished, "Missing")])
def test_an_unusable_hint_is_named(type_, named):
    with pytest.raises(SerializationError, match=named):
        Hint.of(type_).resolve()


FLOATS = st.floats(allow_nan=False, allow_infinity=False)
MOMENTS = st.datetimes(timezones=st.just(UTC))
DECIMALS = st.decimals(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | FLOATS | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=15,
)
TYPED = {
    bytes: st.binary(),
    float: FLOATS,
    datetime: MOMENTS,
    date: st.dates(),
    time: st.times(),
    timedelta: st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    Decimal: DECIMALS,
    dict[UUID, Size]: st.dictionaries(st.uuids(), st.sampled_from(Size)),
    dict[int, frozenset[str]]: st.dictionaries(st.integers(), st.frozensets(st.text())),
    tuple[Line, ...]: st.lists(st.builds(Line, st.text(), DECIMALS)).map(tuple),
    Invoice: st.builds(Invoice, netAmount=DECIMALS, due=MOMENTS),
}


@settings(deadline=None, database=None)
@given(JSON)
def test_json_is_written_as_the_standard_library_would(value):
    assert portable.dump(value) == json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    assert replayed(value, None) == value


@pytest.mark.parametrize("type_", TYPED, ids=str)
@settings(deadline=None, database=None, max_examples=40)
@given(st.data())
def test_typed_values_round_trip(type_, data):
    value = data.draw(TYPED[type_])
    assert replayed(value, type_) == value
