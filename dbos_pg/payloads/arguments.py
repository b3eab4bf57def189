"""A workflow's parameters, and how stored arguments fill them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from inspect import Parameter, Signature
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from dbos_pg.errors import SerializationError
from dbos_pg.payloads.annotations import signature_of
from dbos_pg.payloads.fields import aliases_of, describe_fields
from dbos_pg.payloads.hints import Hint, parse
from dbos_pg.payloads.numbers import rounding_doubts
from dbos_pg.payloads.reading import Reading, parse_marked
from dbos_pg.payloads.records import field_names, is_model, is_record
from dbos_pg.payloads.refusal import Refusal, printable
from dbos_pg.payloads.writing import UNSET_MARK, write

Call = tuple[Sequence[Any], Mapping[str, Any]]

_PARTS = {"positionalArgs", "namedArgs"}
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class Arguments:
    """The parameters of a function. Their hints are resolved at first use."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._signature: Signature = signature_of(fn)
        self._parameters = list(self._signature.parameters.values())
        self._hints = {each.name: Hint(each.annotation, fn) for each in self._parameters}
        self._positional = [each for each in self._parameters if each.kind in _POSITIONAL]
        self._named = {each.name: each for each in self._parameters if each.kind in _NAMED}
        self._rest = {each.kind: each for each in self._parameters}
        self._check_shape = lru_cache(64)(self._bind)

    def read(self, text: str | None) -> Reading:
        """Turn a stored input into a call's arguments. Defaults are left to the call itself."""
        args, kwargs = _split(text)
        is_marked = UNSET_MARK in (text or "")
        doubts: list[str] = []
        completed: dict[Any, str | None] = {}

        def rebuild(place: Any, parameter: Parameter, data: Any) -> Any:
            hint = self._hints[parameter.name]
            if (hint.keeps(data) and not is_marked) or (data is None and parameter.default is None):
                return data
            subject = f"argument {parameter.name} of {self._name}"
            value, completed[place], more = hint.read(_as_text(data, is_marked), subject)
            doubts.extend(f"in argument {parameter.name}, {doubt}" for doubt in more)
            return value

        call: Call
        if self._are_fields(args, kwargs):
            [parameter], cls = self._parameters, self._sole_record
            # A model's config says what unknown names mean. To a dataclass they are mistakes.
            known = kwargs if is_model(cls) else {*cls.__dataclass_fields__, *aliases_of(cls)}
            if unknown := kwargs.keys() - known:
                raise self._misfit(f"{cls.__name__} has no field {', '.join(sorted(unknown))}")
            record = rebuild(None, parameter, kwargs)
            call = ((record,), {}) if self._positional else ((), {parameter.name: record})
        else:
            self.fit(args, kwargs)
            call = (
                tuple([rebuild(n, self._at(n), data) for n, data in enumerate(args)]),
                {str(name): rebuild(name, self._called(name), it) for name, it in kwargs.items()},
            )
        if text and any(hint.has_decimals for hint in self._hints.values()):
            doubts += rounding_doubts(text)
        return Reading(call, _with(args, kwargs, completed) if completed else None, doubts)

    def fit(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        """Check that the arguments make a call."""
        self._check_shape(len(args), *kwargs)
        return tuple(args), kwargs

    def _bind(self, count: int, /, *names: str) -> None:
        args, kwargs = [None] * count, dict.fromkeys(names)
        try:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError:
                # Alone, bind() would report a misspelt name as the argument that is missing.
                self._signature.bind_partial(*args, **kwargs)
                raise
        except TypeError as error:
            raise self._misfit(str(error)) from None

    def describe(self) -> dict[str, Any]:
        """What SQL checks an enqueue against. It must pass all that `read` would."""
        described = {
            "positional": [each.name for each in self._positional],
            "named": list(self._named),
            "required": [
                each.name
                for each in self._parameters
                if each.default is Parameter.empty and each.kind in (*_POSITIONAL, *_NAMED)
            ],
            "more_positional": Parameter.VAR_POSITIONAL in self._rest,
            "more_named": Parameter.VAR_KEYWORD in self._rest,
        }
        try:
            if (cls := self._sole_record) is None:
                return described
            [hint] = self._hints.values()
            return {**described, "fields": describe_fields(cls, hint.type)}
        except Exception:
            # The hint cannot be resolved yet, so it may be of any record.
            return {**described, "fields": {"more_named": True}}

    def pair(self, given: Call, rebuilt: Call) -> Iterator[tuple[str, Hint, Any, Any]]:
        """Each argument's name and hint, with what was given and what the workflow would get."""
        (args, kwargs), (new_args, new_kwargs) = given, rebuilt
        if len(args) != len(new_args) or kwargs.keys() != new_kwargs.keys():
            [(name, hint)], [record] = self._hints.items(), [*new_args, *new_kwargs.values()]
            yield name, hint, kwargs, record
            return
        for index, value in enumerate(args):
            name = self._at(index).name
            yield name, self._hints[name], value, new_args[index]
        for name, value in kwargs.items():
            yield name, self._hints[self._called(name).name], value, new_kwargs[name]

    def _at(self, index: int) -> Parameter:
        if index < len(self._positional):
            return self._positional[index]
        return self._rest[Parameter.VAR_POSITIONAL]

    def _called(self, name: str) -> Parameter:
        return self._named.get(name) or self._rest[Parameter.VAR_KEYWORD]

    def _misfit(self, problem: str) -> SerializationError:
        bare = [each.replace(annotation=Parameter.empty) for each in self._parameters]
        return SerializationError(
            printable(f"the arguments do not fit {self._name}{Signature(bare)}: {problem}")
        )

    def _are_fields(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether named arguments are the fields of the sole parameter, not that parameter."""
        if args or not kwargs or self._sole_record is None:
            return False
        [parameter] = self._parameters
        if kwargs.keys() != {parameter.name}:
            return True
        if parameter.name not in field_names(self._sole_record):
            return False
        with suppress(SerializationError):
            if (data := kwargs[parameter.name]) is not None or parameter.default is not None:
                self._hints[parameter.name].read(json.dumps(data), parameter.name)
            return False
        return True

    @cached_property
    def _sole_record(self) -> Any:
        """The class of the only parameter, if that is a dataclass or a model."""
        if len(self._parameters) != 1 or not (self._positional or self._named):
            return None
        [hint] = self._hints.values()
        hint.resolve()
        return _record_class(hint.type)


def _split(text: str | None) -> tuple[list[Any], dict[str, Any]]:
    stored = None if text is None else parse(text, "the input", parse_marked)
    if stored is None:
        return [], {}
    if not isinstance(stored, dict) or (stored and _PARTS.isdisjoint(stored)):
        raise SerializationError("the input must be an object of positionalArgs and namedArgs")
    args, kwargs = stored.get("positionalArgs"), stored.get("namedArgs")
    if args is not None and not isinstance(args, list):
        raise SerializationError("the input's positionalArgs must be an array")
    if kwargs is not None and not isinstance(kwargs, dict):
        raise SerializationError("the input's namedArgs must be an object")
    return args or [], kwargs or {}


def _as_text(data: Any, is_marked: bool) -> str:
    if is_marked:
        with suppress(Refusal):
            return write(data)
    return json.dumps(data)


def _with(args: list[Any], kwargs: dict[str, Any], completed: dict[Any, str | None]) -> str | None:
    """The input with some arguments replaced, if any are. The place None is all the named ones."""
    if not (parts := {place: parse_marked(text) for place, text in completed.items() if text}):
        return None
    args = [parts.get(index, data) for index, data in enumerate(args)]
    kwargs = parts.get(None) or {name: parts.get(name, data) for name, data in kwargs.items()}
    try:
        return write({"positionalArgs": args, "namedArgs": kwargs}, wrappers=2)
    except Refusal as refusal:
        raise refusal.error("the completed input") from None


def _record_class(type_: Any) -> type | None:
    origin = get_origin(type_)
    if origin is Annotated:
        return _record_class(get_args(type_)[0])
    if origin in (Union, UnionType):
        options = [option for option in get_args(type_) if option is not NoneType]
        return _record_class(options[0]) if len(options) == 1 else None
    cls = origin or type_
    return cls if isinstance(cls, type) and is_record(cls) else None
