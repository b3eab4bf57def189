import io
import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import Any
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, field_serializer

from dbos_pg.errors import SerializationError, UnknownSerialization
from dbos_pg.payloads import PORTABLE, Formats
from tests.payloads.shop import Customer, Line, Member, Size, holding, nested, portable

NOON = datetime(2025, 6, 15, 12, tzinfo=UTC)


class Aliased(BaseModel):
    order_id: int = Field(alias="orderId")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        ({"b": [1, 2.5, True], "a": ()}, '{"b":[1,2.5,true],"a":[]}'),
        ("thé 🍵\0", '"thé 🍵\\u0000"'),
        (2**70, "1180591620717411303424"),
        (NOON, '"2025-06-15T12:00:00.000Z"'),
        (NOON.replace(tzinfo=None), '"2025-06-15T12:00:00.000Z"'),
        (NOON.astimezone(timezone(timedelta(hours=2))), '"2025-06-15T14:00:00.000+02:00"'),
        (NOON.astimezone(timezone(timedelta(seconds=561))), '"2025-06-15T12:00:00.000Z"'),
        (NOON.replace(microsecond=678001), '"2025-06-15T12:00:00.678001Z"'),
        (date(2026, 1, 2), '"2026-01-02"'),
        (Decimal("1.10"), '"1.10"'),
        (b"\xff\xfe", '"//4="'),
        (Path("/a"), '"/a"'),
        ({10, 9, 100}, "[9,10,100]"),
        ({"b", 1, "a"}, '["a","b",1]'),
        ([Size.SMALL, HTTPStatus.OK], '["s",200]'),
        ({1: 0, Size.LARGE: 0, UUID(int=0): 0}, f'{{"1":0,"l":0,"{UUID(int=0)}":0}}'),
        (Line("tea"), '{"item":"tea","price":"0"}'),
        (Aliased(orderId=1), '{"orderId":1}'),
        (holding(datetime, NOON), '{"held":"2025-06-15T12:00:00.000Z"}'),
        (holding(set[str], set("dbca")), '{"held":["a","b","c","d"]}'),
        (holding(bytes, b"tea"), '{"held":"tea"}'),
        (RootModel[set[int]]({8, 1}), "[1,8]"),
    ],
)
def test_stored_text(value, text):
    assert portable.dump(value) == text


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"lines": [1, math.nan]}, r"value\.lines\[1\]: .*NaN"),
        (Line("tea", Decimal("Infinity")), r"value\.price: .*Infinity"),
        (holding(float, math.inf), r"value\.held: .*Infinity"),
        (holding(Any, {"a": [math.nan]}), r"value\.held\.a\[0\]: .*NaN"),
        ([SecretStr("hunter2")], r"value\[0\]: a secret"),
        (holding(list[SecretStr], ["hunter2"]), r"value\.held\[0\]: a secret"),
        (holding(Customer, Member(name="Al", points=3)), "drop points"),
        ({1: "a", "1": "b"}, "two keys"),
        (holding(dict, {1: "a", "1": "b"}), r"value\.held.*two keys"),
        ({(1, 2): 0}, "tuple cannot be the key"),
        (["a\ud800"], r"value\[0\]: .*surrogate"),
        ({"\ud800": 1}, "surrogate"),
        (holding(Any, "\ud800"), "surrogate"),
        (object(), "type object"),
        (Line, "type type"),
        (Customer.model_construct(name=1), "Expected `str`"),
        pytest.param(10**5000, "digits", id="huge"),
    ],
)
def test_refusal_says_what_and_where(value, message):
    with pytest.raises(SerializationError, match=message) as refused:
        portable.dump(value)
    assert b"hunter2" not in str(refused.value).encode()


def test_a_file_is_refused_unread():
    file = io.StringIO("line\n")
    with pytest.raises(SerializationError, match="StringIO"):
        portable.dump([file])
    assert file.read() == "line\n"


def test_a_model_may_reveal_its_own_secret():
    class Login(BaseModel):
        password: SecretStr

        @field_serializer("password")
        def reveal(self, password):
            return password.get_secret_value()

    assert portable.dump(Login(password="x")) == '{"password":"x"}'


def test_depth_limit_is_the_same_for_values_and_arguments():
    portable.dump(nested(128))
    portable.dump_input([nested(128)], {})
    with pytest.raises(SerializationError, match="128 levels"):
        portable.dump(nested(129))
    with pytest.raises(SerializationError, match=r"kwargs\.deep.*128 levels"):
        portable.dump_input([], {"deep": nested(129)})


def test_a_cycle_is_refused():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(SerializationError, match="contains itself"):
        portable.dump(cycle)
    with pytest.raises(SerializationError, match="Circular"):
        portable.dump(holding(Any, cycle))


def test_size_limit_counts_bytes():
    assert len(portable.dump("x" * (2**26 - 2))) == 2**26
    with pytest.raises(SerializationError, match="64 MiB"):
        portable.dump("é" * 2**25)


def test_a_small_value_of_huge_text_is_refused():
    value = [0]
    for _ in range(60):
        value = [value, value]
    with pytest.raises(SerializationError, match="64 MiB"):
        portable.dump(value)


def test_formats_go_by_tag():
    assert Formats().get(None).tag == Formats().get(PORTABLE).tag == "portable_json"
    with pytest.raises(UnknownSerialization, match="py_pickle"):
        Formats().get("py_pickle")
