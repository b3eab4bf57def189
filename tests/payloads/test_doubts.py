"""What pydantic would drop, add or fail to read back, in silence."""

import json
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    SecretStr,
    TypeAdapter,
    model_validator,
)
from typing_extensions import TypedDict

from dbos_pg.errors import SerializationError
from dbos_pg.payloads import Arguments, Format, Hint
from tests.payloads.shop import Customer, Line, holding

strict = Format(is_strict=True)


class Totals(TypedDict):
    net: int


class Webhook(BaseModel):
    model_config = ConfigDict(extra="ignore")
    customer: Customer | None = None


class Renamed(BaseModel):
    rebate: int = 0

    @model_validator(mode="before")
    @classmethod
    def former_names(cls, data):
        return {"rebate" if key == "discount" else key: value for key, value in data.items()}


TEA = '{"item":"tea","Price":"2"}'


@pytest.mark.parametrize(
    ("text", "type_", "place"),
    [
        (TEA, Line, "Price"),
        (TEA, Customer | Line | None, "Price"),
        (f"[{TEA}]", list[Line], r"\[0\].Price"),
        (f"[{TEA}]", frozenset[Line], r"\[0\].Price"),
        (f"[{TEA}]", RootModel[tuple[Line]], r"\[0\].Price"),
        (f'{{"1":{TEA}}}', dict[int, Line], r"\['1'\].Price"),
        ('{"net":1,"tax":2}', Totals, "tax"),
        ('{"other":1,"customer":{"name":"Al","age":3}}', Webhook, "customer.age"),
        ('{"discount":1,"Rebate":2}', Renamed, "Rebate"),
    ],
)
def test_a_dropped_field_is_logged_once_and_refused_when_strict(text, type_, place, caplog):
    lenient, hint = Format(), Hint.of(type_)
    for _ in range(2):
        assert lenient.load(text, hint) == TypeAdapter(type_).validate_json(text)
    assert len(caplog.messages) == 1
    with pytest.raises(SerializationError, match=rf"value: its type has no field {place},[^;]*$"):
        strict.load(text, hint)


def test_a_class_may_say_what_other_keys_mean():
    assert strict.load('{"other":1}', Hint.of(Webhook)) == Webhook()
    assert strict.load('{"discount":1}', Hint.of(Renamed)) == Renamed(rebate=1)


@dataclass(frozen=True)
class Charge:
    amount: int = 0
    key: UUID = field(default_factory=uuid4)


class Event(BaseModel):
    at: datetime = Field(default_factory=datetime.now, alias="When")
    tags: list[str] = Field(default_factory=list)
    charge: Charge = Field(default_factory=Charge)


@dataclass
class Stamped:
    key: UUID = field(default_factory=uuid4, init=False)


@pytest.mark.parametrize(
    ("text", "type_"),
    [
        ("{}", Charge),
        ("{}", Event),
        ('{"a":[null,{"charge":{}}]}', dict[str, list[Event | None]]),
        ('[{"amount":1},{"amount":2}]', set[Charge]),
    ],
)
def test_what_a_factory_makes_goes_into_the_text(text, type_):
    hint = Hint.of(type_)
    value, completed, _ = strict.read(text, hint, "it")
    assert strict.read(completed, hint, "it")[:2] == (value, None)
    assert TypeAdapter(type_).validate_json(completed) == value
    with pytest.raises(SerializationError, match="differs at each read"):
        strict.load(text, hint)


def test_a_result_is_stored_with_what_a_factory_made():
    text, first = strict.round_trip({}, Hint.of(Event))
    assert strict.load(text, Hint.of(Event)) == first
    assert first.model_fields_set == set()


def test_a_factory_whose_value_cannot_be_stored_is_named():
    with pytest.raises(SerializationError, match="makes key anew"):
        strict.read("{}", Hint.of(Stamped), "it")


@dataclass
class Fee:
    cents: int = field(default_factory=lambda: 5)

    def __post_init__(self):
        self.cents *= 100


class Tip(BaseModel):
    cents: Annotated[int, AfterValidator(lambda it: it * 100)] = Field(default_factory=lambda: 5)


@dataclass(order=True)
class Ticket:
    place: int
    key: str = field(default_factory=lambda: "made")


@pytest.mark.parametrize(
    ("text", "type_"),
    [
        ("{}", Fee),
        ("{}", Tip),
        ('[{"place":2,"key":"own"},{"place":1}]', Annotated[list[Ticket], AfterValidator(sorted)]),
    ],
)
def test_a_made_value_that_would_be_read_back_as_another_is_not_stored(text, type_):
    value, completed, [doubt] = Format().read(text, Hint.of(type_), "it")
    assert (value, completed) == (TypeAdapter(type_).validate_json(text), None)
    assert "anew" in doubt


def test_a_made_value_is_stored_beside_a_secret():
    class Login(BaseModel):
        token: SecretStr
        key: UUID = Field(default_factory=uuid4)

    value, completed, _ = strict.read('{"token":"t"}', Hint.of(Login), "it")
    assert strict.load(completed, Hint.of(Login)) == value


@dataclass
class Rebated:
    rebate: Annotated[int, Field(validation_alias=AliasChoices("rebate", "discount"))] = 0


def test_a_dataclass_reads_a_fields_former_key_in_every_form():
    def checkout(order: Rebated): ...

    former, arguments = {"discount": 2}, Arguments(checkout)
    for call in [([former], {}), ([], former)]:
        text = strict.dump_input(*call, arguments)
        assert strict.load_input(text, arguments) == ((Rebated(2),), {})
    assert strict.round_trip(former, Hint.of(Rebated))[1] == Rebated(2)


def test_unset_stays_unset_in_a_set():
    class Tag(BaseModel, frozen=True):
        name: str
        colour: str | None = None

    [tag] = strict.round_trip({Tag(name="a")}, Hint.of(set[Tag]))[1]
    assert tag.model_fields_set == {"name"}


class Patch(BaseModel):
    kind: Literal["patch"] = "patch"
    name: str | None = None
    email: str | None = Field(None, alias="eMail")
    inner: list["Patch"] = []


def test_unset_stays_unset_and_other_readers_see_every_field():
    def update(patch: Patch, raw): ...

    patch = Patch(name="Ada", inner=[Patch(eMail=None)])
    text, result = strict.round_trip(patch, Hint.of(Patch))
    stored = strict.dump_input([patch], {"raw": patch})
    [given], named = strict.load_input(stored, Arguments(update))
    for each in (result, given):
        assert each.model_dump(exclude_unset=True) == {"name": "Ada", "inner": [{"email": None}]}
    assert json.loads(text) == named["raw"] == patch.model_dump(by_alias=True)
    assert "\t" not in strict.dump(named["raw"])


class Session(BaseModel):
    user: str
    _token: str | None = None
    _shout: str = ""
    _lock: Any = PrivateAttr(default_factory=threading.Lock)

    def model_post_init(self, context):
        self._shout = self.user.upper()


def test_a_private_attribute_that_would_be_lost_is_reported(caplog):
    session = Session(user="al")
    strict.dump(session)
    session._token = "hunter2"
    assert Format().dump([session]) == '[{"user":"al"}]'
    assert caplog.messages == ["Session loses _token: private attributes are not stored"]
    with pytest.raises(SerializationError, match="loses _token:"):
        strict.dump(holding(list[Session], [session]))


class Outbound(BaseModel):
    model_config = ConfigDict(extra="ignore")
    order_id: int = Field(0, serialization_alias="orderId")


class Inbound(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    at: datetime = Field(validation_alias=AliasChoices("time", "when"))
    city: str = Field(validation_alias=AliasPath("address", "lines", 1))
    zip: str = Field("", validation_alias=AliasPath("address", "zip"))
    orders: dict[str, Outbound] = Field(validation_alias="Orders")


@dataclass
class Tagged:
    tag: Annotated[str, Field(alias="Tag")]


INBOUND = Inbound(
    time=datetime(2026, 1, 1, tzinfo=UTC),
    address={"lines": ["", "Oslo"]},
    Orders={"order_id": Outbound(order_id=7)},
)


@pytest.mark.parametrize("value", [Outbound(order_id=7), INBOUND, Tagged("a")], ids=type)
def test_one_way_aliases_round_trip(value):
    type_ = list[type(value) | None]
    text, first = strict.round_trip([value], Hint.of(type_))
    assert first == TypeAdapter(type_).validate_json(text) == [value]
    assert strict.load(strict.dump([value]), Hint.of(type_)) == [value]
    assert getattr(first[0], "model_fields_set", 0) == getattr(value, "model_fields_set", 0)


class Card(BaseModel):
    kind: Literal["card"] = "card"
    number: str = Field("", serialization_alias="ref")


class Bank(BaseModel):
    kind: Literal["bank"] = "bank"
    iban: str = Field("", serialization_alias="ref")


class Book(BaseModel):
    title: str = Field("", serialization_alias="heading")
    name: str = Field("", serialization_alias="title")


@pytest.mark.parametrize(
    ("value", "type_"),
    [
        (Bank(iban="b"), Card | Bank),
        (
            [Card(number="c"), Bank(iban="b")],
            list[Annotated[Card | Bank, Field(discriminator="kind")]],
        ),
        ((Card(number="c"), Bank(iban="b")), tuple[Card, Bank]),
        (Book(title="t", name="n"), Book),
    ],
)
def test_an_alias_goes_back_to_the_field_that_wrote_it(value, type_):
    assert strict.round_trip(value, Hint.of(type_))[1] == value
    assert strict.load(strict.dump(value), Hint.of(type_)) == value


@pytest.mark.parametrize("day", [(1, 1, 0), (10, 25, 2)], ids=["new year", "repeated hour"])
def test_a_time_keeps_its_offset(day):
    moment = datetime(2026, *day, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    assert strict.round_trip(moment, Hint.of(datetime))[1].isoformat() == moment.isoformat()
    model = holding(datetime, moment)
    assert strict.round_trip(model, Hint.of(type(model)))[1].held.isoformat() == moment.isoformat()


def test_a_missing_hint_is_logged_once(caplog):
    def price(line): ...
    def totals() -> dict: ...
    def raw() -> Any: ...

    format = Format(is_strict=True)
    for _ in range(2):
        assert format.round_trip(Decimal(1), Hint.returned_by(price))[1] == "1"
        format.round_trip({"at": datetime.now(UTC)}, Hint.returned_by(totals))
        format.dump_input([Line("tea", 1)], {}, Arguments(price))
        format.round_trip(Decimal(1), Hint.returned_by(raw))
        format.round_trip((1, {2}), Hint.returned_by(price))
    assert [each.split()[-1] for each in caplog.messages] == ["Decimal", "datetime", "Line"]
    assert "in argument line of" in caplog.messages[-1]


def test_a_number_that_would_be_rounded_into_a_decimal_is_a_doubt():
    def pay(total: Decimal, rate: float = 0): ...

    exact, rounded = "0.30000000000000004", "1234567890123456.785"
    assert Arguments(pay).read(f'{{"positionalArgs": ["{rounded}", {exact}]}}').doubts == []
    for reading in (
        Arguments(pay).read(f'{{"positionalArgs": [{rounded}]}}'),
        Hint.of(list[Decimal]).read(f"[{rounded}]", "the message"),
    ):
        assert reading.doubts == [f"the number {rounded} is rounded: send a decimal as a string"]
