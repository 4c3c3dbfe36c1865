import dataclasses
import math
from datetime import UTC, datetime
from enum import StrEnum
from types import NoneType, UnionType
from typing import get_args, get_origin, get_type_hints

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from samebits import Finding, Kind, Report, Severity, Sweep, SweepRequest, records
from samebits._calls import SweepOptions
from samebits._convert import from_proto, to_proto
from samebits.v1 import inquiries_pb2, monitoring_pb2, records_pb2

OWN = [kind for kind in vars(records).values() if isinstance(kind, type)]
# A report is put together by the client, page by page.
RECORDS = [kind for kind in OWN if dataclasses.is_dataclass(kind) and kind is not Report]
ENUMS = [kind for kind in OWN if issubclass(kind, StrEnum)]


def values_of(hint):
    if hint is NoneType:
        return st.none()
    if isinstance(hint, UnionType):
        return st.one_of(*map(values_of, get_args(hint)))
    if get_origin(hint) is tuple:
        return st.lists(values_of(get_args(hint)[0]), max_size=2).map(tuple)
    if get_origin(hint) is dict:
        return st.dictionaries(*map(values_of, get_args(hint)), max_size=2)
    if dataclasses.is_dataclass(hint):
        return st.builds(hint, **{n: values_of(h) for n, h in get_type_hints(hint).items()})
    special = {
        int: st.integers(-(2**31), 2**31 - 1),
        float: st.floats(allow_nan=False),
        datetime: st.datetimes(timezones=st.just(UTC)),
    }
    return special[hint] if hint in special else st.from_type(hint)


def through_the_wire(record):
    message = to_proto(record)
    return from_proto(message.FromString(message.SerializeToString()), type(record))


def test_messages_and_records_have_the_same_fields():
    files = (records_pb2, monitoring_pb2, inquiries_pb2)
    messages = {k: v for file in files for k, v in file.DESCRIPTOR.message_types_by_name.items()}
    del messages["FlagValue"]
    assert {name: set(message.fields_by_name) for name, message in messages.items()} == {
        record.__name__: set(get_type_hints(record)) for record in RECORDS
    }


def test_enums_have_the_same_members():
    enums = records_pb2.DESCRIPTOR.enum_types_by_name
    assert {name: set(enum.values_by_name) for name, enum in enums.items()} == {
        enum.__name__: {f"{enum.__name__}_{name}".upper() for name in ["unspecified", *enum]}
        for enum in ENUMS
    }


def test_the_clients_take_every_field_of_a_request():
    assert {"suites", *get_type_hints(SweepOptions)} == set(get_type_hints(SweepRequest))


@pytest.mark.parametrize("kind", RECORDS)
@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_record_survives_the_wire(kind, data):
    record = data.draw(values_of(kind))
    assert through_the_wire(record) == record


def test_flags_keep_their_types():
    flags = {"a": True, "b": 1, "c": 1.0, "d": "1", "e": False, "f": 0, "g": 0.0, "h": ""}
    assert repr(through_the_wire(records.ConfigSummary(name="x", flags=flags)).flags) == repr(flags)


def test_nan_and_undecodable_text_get_through():
    sent = records.Divergence(vendor="caf\udce9 é", nondet_tol={"float32": math.nan})
    received = through_the_wire(sent)
    assert received.vendor == "caf\\udce9 é"
    assert math.isnan(received.nondet_tol["float32"])


def test_an_unset_number_is_the_default_and_zero_is_zero():
    assert from_proto(records_pb2.SweepRequest(), SweepRequest) == SweepRequest()
    assert from_proto(records_pb2.SweepRequest(repeats=0), SweepRequest).repeats == 0


def test_values_of_a_newer_daemon_are_readable_and_never_clean():
    finding = from_proto(records_pb2.Finding(kind=90, severity=91, check=92), Finding)
    assert isinstance(finding.kind, Kind)
    assert finding.kind not in list(Kind)
    assert (f"{finding.kind}", finding.check.value) == ("unknown_90", "unknown_92")
    assert finding.severity is Severity.ERROR

    sweep = from_proto(records_pb2.Sweep(state=93, created_at={"seconds": 1}), Sweep)
    assert Report(sweep=sweep).exit_status() == 3
    assert Report(sweep=sweep, findings=(finding,)).exit_status() == 1
