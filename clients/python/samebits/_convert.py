"""Converts records to protobuf and back. Both have the same field names and matching types."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from samebits.errors import InvalidRequestError
from samebits.records import FlagValue, Severity
from samebits.v1 import inquiries_pb2, monitoring_pb2, records_pb2

Record = TypeVar("Record")
Proto = TypeVar("Proto", bound=Message)
Member = TypeVar("Member", bound=StrEnum)

_FLAG_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}


@cache
def proto_of(record: type) -> Any:
    files = (records_pb2, monitoring_pb2, inquiries_pb2)
    return next(getattr(f, record.__name__) for f in files if hasattr(f, record.__name__))


def to_proto(record: object) -> Any:
    hint: Any = type(record)
    return proto_of(hint)(**_encoder(hint)(record))


def from_proto(message: Message, record: type[Record]) -> Record:
    """A field that is unset takes the record's default."""
    hint: Any = record
    converted: Record = _decoder(hint)(message)
    return converted


def build(proto: type[Proto], types: Mapping[str, Any], values: Mapping[str, object]) -> Proto:
    """A message from a caller's arguments. None leaves a field unset."""
    message = proto()
    for name, value in values.items():
        if name not in types:
            raise InvalidRequestError(f"unknown argument {name!r}: choose from {', '.join(types)}")
        try:
            if value is not None:
                message.MergeFrom(proto(**{name: _encoder(types[name])(value)}))
        except InvalidRequestError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidRequestError(f"{name} cannot be {value!r}: {error}") from None
    return message


def known_members(enum: type[Member], numbers: Iterable[int]) -> tuple[Member, ...]:
    """Decode the enums of a request. A newer client's unknown value is refused, not guessed."""
    members = _members(enum)
    try:
        return tuple(members[number] for number in numbers)
    except KeyError as error:
        raise _unknown(enum, f"number {error}") from None


@cache
def field_types(record: type) -> dict[str, Any]:
    return get_type_hints(record)


@cache
def _members(enum: type[Member]) -> dict[int, Member]:
    proto = getattr(records_pb2, enum.__name__)
    return {proto.Value(f"{enum.__name__.upper()}_{member.name}"): member for member in enum}


def _unknown(enum: type[StrEnum], shown: str) -> InvalidRequestError:
    what = enum.__name__.lower()
    near = get_close_matches(shown.strip("'").lower(), [member.value for member in enum], n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(enum)}"
    return InvalidRequestError(f"unknown {what} {shown}: {hint}")


def _unknown_member(enum: type[StrEnum], number: int) -> StrEnum:
    """What a newer daemon's value becomes: an instance of the enum that equals no member."""
    if enum is Severity:
        return Severity.ERROR  # it must have a rank, and must not look harmless
    text = f"unknown_{number}"
    member = str.__new__(enum, text)
    member._name_, member._value_ = text.upper(), text
    return member


def _without_none(hint: Any) -> Any:
    if isinstance(hint, UnionType) and NoneType in get_args(hint):
        return get_args(hint)[0]
    return hint


def _is_text(value: object) -> bool:
    """A dtype such as `torch.float16` counts as text, and means its name."""
    kind = type(value)
    return isinstance(value, str) or (kind.__module__, kind.__name__) == ("torch", "dtype")


def _text(value: object) -> str:
    if not _is_text(value):
        raise TypeError(f"expected text, not {type(value).__name__}")
    value = value if isinstance(value, str) else str(value)
    # An undecodable file name leaves lone surrogates in Python's text, which protobuf refuses.
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


@cache
def _encoder(hint: Any) -> Callable[[Any], Any]:
    """Turns a value of this type into what a message's constructor takes for it."""
    hint = _without_none(hint)
    if hint is str:
        return _text
    if hint == FlagValue:
        return lambda flag: records_pb2.FlagValue(**{_FLAG_FIELDS[type(flag)]: flag})
    if hint is datetime:
        return _timestamp
    if get_origin(hint) is tuple:
        item = _encoder(get_args(hint)[0])
        return lambda items: [item(items)] if _is_text(items) else [item(i) for i in items]
    if get_origin(hint) is dict:
        entry = _encoder(get_args(hint)[1])
        return lambda mapping: {_text(key): entry(value) for key, value in mapping.items()}
    if issubclass(hint, StrEnum):
        return _enum_encoder(hint)
    if dataclasses.is_dataclass(hint):
        return _record_encoder(hint)
    return lambda number: number


def _record_encoder(hint: Any) -> Callable[[Any], dict[str, Any]]:
    fields = [(name, _encoder(kind)) for name, kind in field_types(hint).items()]
    return lambda record: {
        name: encode(value)
        for name, encode in fields
        if (value := getattr(record, name)) is not None
    }


def _timestamp(moment: datetime) -> Timestamp:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise TypeError("expected a datetime with a time zone")
    stamp = Timestamp()
    stamp.FromDatetime(moment)
    return stamp


def _enum_encoder(enum: type[StrEnum]) -> Callable[[Any], int]:
    numbers = {member.value: number for number, member in _members(enum).items()}

    def encode(value: object) -> int:
        try:
            return numbers[_text(value).strip().lower()]
        except KeyError:
            raise _unknown(enum, repr(str(value))) from None

    return encode


@cache
def _decoder(hint: Any) -> Callable[[Any], Any]:
    hint = _without_none(hint)
    if hint == FlagValue:
        return lambda flag: getattr(flag, flag.WhichOneof("value") or "string_value")
    if hint is datetime:
        return lambda stamp: stamp.ToDatetime(tzinfo=UTC)
    if get_origin(hint) is tuple:
        item = _decoder(get_args(hint)[0])
        return lambda items: tuple(map(item, items))
    if get_origin(hint) is dict:
        entry = _decoder(get_args(hint)[1])
        # Protobuf's maps come in an order that changes from process to process.
        return lambda mapping: {key: entry(mapping[key]) for key in sorted(mapping)}
    if issubclass(hint, StrEnum):
        members = _members(hint)
        return lambda number: members.get(number) or _unknown_member(hint, number)
    if dataclasses.is_dataclass(hint):
        return _record_decoder(hint)
    return lambda plain: plain


def _record_decoder(record: Any) -> Callable[[Message], Any]:
    described = proto_of(record).DESCRIPTOR.fields_by_name
    fields = [
        (name, _decoder(kind), described[name].has_presence)
        for name, kind in field_types(record).items()
    ]
    return lambda message: record(
        **{
            name: decode(getattr(message, name))
            for name, decode, optional in fields
            if not optional or message.HasField(name)
        }
    )
