import json
from dataclasses import dataclass
from decimal import Decimal

import pytest

from dbos_pg.errors import SerializationError
from dbos_pg.payloads import Arguments
from tests.payloads.shop import Customer, GiftLine, Line, Size, portable


@dataclass
class Note:
    note: str


def order(item: str, count: int = 1, *, size: Size = None): ...
def gather(first, /, *prices: Decimal, **sizes: Size): ...
def pack(line: "Line"): ...
def greet(*, customer: Customer | None = None): ...
def jot(note: Note): ...


class Shop:
    def pack(self, line: Line): ...


def load(fn, *args, **kwargs):
    text = json.dumps({"positionalArgs": args, "namedArgs": kwargs})
    return portable.load_input(text, Arguments(fn))


def test_stored_text():
    assert portable.dump_input(("tea", 2), {}) == '{"positionalArgs":["tea",2],"namedArgs":{}}'


@pytest.mark.parametrize(
    "text", [None, "null", "{}", '{ "positionalArgs" : null }', '{"namedArgs":null,"x":1}']
)
def test_either_part_may_be_missing(text):
    assert portable.load_input(text, Arguments(greet)) == ((), {})


@pytest.mark.parametrize(
    "text", ["{", "[1]", '{"item":"tea"}', '{"positionalArgs":"ab"}', '{"namedArgs":[]}']
)
def test_a_malformed_input_is_refused(text):
    with pytest.raises(SerializationError, match="the input"):
        portable.load_input(text, Arguments(greet))


def test_arguments_bind_as_in_a_call():
    assert load(order, "tea", size="l") == (("tea",), {"size": Size.LARGE})
    assert load(order, item="tea", size=None) == ((), {"item": "tea", "size": None})
    assert load(gather, "1", "2", cup="s") == (("1", Decimal(2)), {"cup": Size.SMALL})


def test_named_arguments_fill_a_sole_record():
    assert load(pack, item="tea") == load(Shop().pack, item="tea") == ((Line("tea"),), {})
    assert load(pack, line={"item": "tea"}) == ((), {"line": Line("tea")})
    assert load(greet, name="Al") == ((), {"customer": Customer(name="Al")})


def test_a_field_may_share_its_parameters_name():
    assert load(jot, note="hi") == ((Note("hi"),), {})
    assert load(jot, note={"note": "hi"}) == ((), {"note": Note("hi")})


@pytest.mark.parametrize(
    ("fn", "args", "kwargs", "message"),
    [
        (order, [], {}, "missing .*'item'"),
        (order, [], {"itme": "tea"}, "unexpected .*'itme'"),
        (order, ["tea"], {"item": "tea"}, "multiple values .*'item'"),
        (order, ["tea", 1, 2], {}, "too many"),
        (order, ["tea", "two"], {}, "argument count of order does not fit int"),
        (gather, [0, "free"], {}, "argument prices"),
        (pack, [], {"price": 1}, "argument line of pack .* item: Field required"),
        (pack, [], {"item": "tea", "prise": 1}, "Line has no field prise"),
    ],
)
def test_a_misfit_is_stored_and_then_named_on_loading(fn, args, kwargs, message):
    text = portable.dump_input(args, kwargs, Arguments(fn))
    with pytest.raises(SerializationError, match=message):
        portable.load_input(text, Arguments(fn))


@pytest.mark.parametrize(
    ("fn", "args", "kwargs", "message"),
    [
        (pack, [GiftLine("tea")], {}, "argument line: .*wrapping"),
        (pack, [], {"line": GiftLine("tea")}, "argument line: .*wrapping"),
        (greet, [], {"name": "Al", "age": 3}, r"argument customer\.age"),
    ],
)
def test_loss_is_refused_when_the_hints_are_known(fn, args, kwargs, message):
    portable.dump_input(args, kwargs)
    with pytest.raises(SerializationError, match=message):
        portable.dump_input(args, kwargs, Arguments(fn))
