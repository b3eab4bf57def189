"""The formats that payloads are stored in, by tag."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from dbos_pg.core.arguments import require_text
from dbos_pg.errors import InvalidArgument, UnknownSerialization
from dbos_pg.payloads.context_vars import ContextVars, TravellingVars
from dbos_pg.payloads.pickles import PICKLE, PickleFormat
from dbos_pg.payloads.portable import PORTABLE, Format
from dbos_pg.payloads.serializers import Serializer, SerializerFormat

Serializers: TypeAlias = str | Serializer | Sequence[str | Serializer] | None

_BUILT_IN: dict[str, type[Format]] = {PORTABLE: Format, PICKLE: PickleFormat}


class Formats:
    """The formats that an app or a client reads. It writes the first unless told otherwise."""

    def __init__(
        self,
        serializers: Serializers = None,
        *,
        is_strict: bool = False,
        reserializes: bool | None = None,
        context_vars: ContextVars = (),
    ) -> None:
        self.serializers, self.reserializes = serializers, reserializes
        given = PORTABLE if serializers is None else serializers
        self._by_tag: dict[str, Format] = {}
        for each in given if isinstance(given, list | tuple) else [given]:
            format = _format_of(each, is_strict)
            if self._by_tag.setdefault(format.tag, format) is not format:
                raise InvalidArgument(f"two serializers are named {format.tag!r}")
        if not self._by_tag:
            raise InvalidArgument("serializer must not be an empty list")
        self.default = next(iter(self._by_tag.values()))
        portable = self._by_tag.setdefault(PORTABLE, Format(is_strict))
        self.context_vars = TravellingVars(context_vars, portable)

    def choose(self, tag: str | None, otherwise: Format | None = None) -> Format:
        """The format to write in. A tag of None means no preference here, unlike a stored one."""
        require_text(serialization=tag)
        return (otherwise or self.default) if tag is None else self.get(tag)

    def taking_over(self, stored: Format, tag: str | None, name: str) -> SerializerFormat | None:
        """The format that a workflow declared with `tag` moves to, from the one that it came in."""
        if stored.tag != PORTABLE or not isinstance(own := self.choose(tag), SerializerFormat):
            return None
        if self.reserializes is None and own.tag != PICKLE:
            own.warn_once(
                f"workflow {name} was enqueued as {PORTABLE}, so its steps and result are not "
                f"stored as {own.tag}. DBOS(reserialize=True) converts it, and False keeps it so"
            )
        return own if self.reserializes else None

    def get(self, tag: str | None) -> Format:
        try:
            return self._by_tag[PORTABLE if tag is None else tag]
        except KeyError:
            raise UnknownSerialization(
                f"unknown serialization {tag!r}; this process reads {', '.join(self._by_tag)}. "
                "Others are opted into with serializer="
            ) from None


def _format_of(given: Any, is_strict: bool) -> Format:
    if isinstance(given, str) and given in _BUILT_IN:
        return _BUILT_IN[given](is_strict)
    if isinstance(given, type):
        raise InvalidArgument(f"serializer must be an instance: write {given.__name__}()")
    if not all(callable(getattr(given, each, None)) for each in ("serialize", "deserialize")):
        raise InvalidArgument(
            f"serializer must be {PORTABLE!r}, {PICKLE!r}, or an object with name, serialize "
            f"and deserialize, not {given!r}"
        )
    name = getattr(given, "name", None)
    # In the official SDK's serializers it is a method.
    name = name() if callable(name) else name
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InvalidArgument(f"a serializer's name must be printable text, not {name!r}")
    if len(name.encode()) > 512:
        raise InvalidArgument("a serializer's name is too long; the limit is 512 bytes")
    if name in _BUILT_IN:
        raise InvalidArgument(f"the serializer name {name!r} is reserved: pass it as a string")
    return SerializerFormat(name, given, is_strict)
