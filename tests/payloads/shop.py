"""Types that the payload tests share."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import Enum

from pydantic import BaseModel, create_model

from dbos_pg.payloads import Formats

portable = Formats().get(None)


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass(frozen=True)
class Line:
    item: str
    price: Decimal = Decimal(0)


@dataclass(frozen=True)
class GiftLine(Line):
    wrapping: str = "red"


@dataclass
class Parcel:
    label: bytes
    sent: datetime
    inside: list["Parcel"] = field(default_factory=list)


class Customer(BaseModel):
    name: str


class Member(Customer):
    points: int


def holding(annotation, value):
    """A model whose one field, `held`, has this type and value."""
    return create_model("Holder", held=(annotation, ...))(held=value)


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value
