"""The gRPC service over real sockets and the real store, with a cluster that never answers."""

import dataclasses
import socket

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from samebits import Client, InvalidRequestError, State
from samebits.v1 import service_pb2 as api
from samebits.v1.service_pb2_grpc import SamebitsServiceStub
from samebits_daemon.store import Store
from tests.server.daemon import GatedFleet, in_process
from tests.server.seed import add_large_sweep, add_sweep

SERVICE = "samebits.v1.SamebitsService"


@pytest.fixture
def fleet():
    return GatedFleet()


@pytest.fixture
def daemon(store, fleet, tmp_path):
    for name in ("mine", "other"):
        (tmp_path / f"{name}.py").write_text("import samebits\n")
    settings = {
        "suites": [tmp_path / "mine.py", tmp_path / "other.py"],
        "configs": {"serial": {"threads": 1}},
        "reference_device": "head",
    }
    with in_process(store, fleet, **settings) as daemon:
        yield daemon
        fleet.gate.set()


@pytest.fixture
def client(daemon):
    with Client(daemon.address) as client:
        yield client


@pytest.fixture
def channel(daemon):
    with grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def ended(client, sweep):
    return list(client.watch_sweep(sweep.id))[-1]


def test_health_and_reflection(channel):
    check = health_pb2_grpc.HealthStub(channel).Check
    for service in ("", SERVICE):
        answer = check(health_pb2.HealthCheckRequest(service=service))
        assert answer.status == health_pb2.HealthCheckResponse.SERVING
    described = ProtoReflectionDescriptorDatabase(channel)
    assert SERVICE in described.get_services()
    assert described.FindFileContainingSymbol(SERVICE).service[0].method[0].name == "StartSweep"


def test_sweeps_run_one_at_a_time_in_order(client, fleet):
    sweeps = [client.start_sweep() for _ in range(3)]
    assert fleet.waiting.acquire(timeout=60)
    assert [client.get_sweep(sweep.id).state for sweep in sweeps] == ["running", "queued", "queued"]
    fleet.gate.set()
    times = [(end.started_at, end.finished_at) for end in (ended(client, s) for s in sweeps)]
    flat = [time for pair in times for time in pair]
    assert flat == sorted(flat)


def test_cancelling_a_queued_sweep_is_immediate(client, fleet):
    first, second, third = (client.start_sweep() for _ in range(3))
    assert fleet.waiting.acquire(timeout=60)
    assert client.cancel_sweep(second.id[:-1]).state is State.CANCELLED
    assert client.get_sweep(first.id).state is State.RUNNING
    fleet.gate.set()
    assert ended(client, third).started_at is not None
    assert client.get_sweep(second.id).started_at is None


def test_a_queued_sweep_can_be_cancelled_through_the_store(client, store):
    client.start_sweep()
    queued = client.start_sweep()
    with Store(store.home) as other:
        other.sweeps.cancel_sweep(queued.id)
    assert ended(client, queued).state is State.CANCELLED


def test_a_watch_follows_another_process_and_ends_if_that_dies(client, store):
    with Store(store.home) as other:
        add_sweep(other, "theirs", state=State.RUNNING)
        changes = client.watch_sweep("latest")
        first = next(changes)
        other.sweeps.save_sweep(dataclasses.replace(first, revision=1, phase="freezing"))
        assert next(changes).phase == "freezing"
    assert [change.state.finished for change in changes] == [True]


def test_stopping_leaves_every_sweep_queued_and_closes_the_fleet(store, fleet):
    with in_process(store, fleet) as daemon, Client(daemon.address) as client:
        sweeps = [client.start_sweep() for _ in range(2)]
        assert fleet.waiting.acquire(timeout=60)
    assert fleet.closed
    assert [store.sweeps.get_sweep(sweep.id).state for sweep in sweeps] == [State.QUEUED] * 2


def test_the_settings_name_suites_configs_and_the_reference(client, store):
    plan = store.sweeps.get_plan(client.start_sweep("mine", configs="serial").id)
    assert [suite.name for suite in plan.suites] == ["mine"]
    assert [(config.name, config.flags) for config in plan.configs] == [("serial", {"threads": 1})]
    assert plan.request.reference_device == "head"
    assert client.start_sweep(reference_device="b").request.reference_device == "b"


def test_a_suite_is_read_anew_for_each_sweep(client, store, tmp_path):
    (tmp_path / "mine.py").write_text("import samebits  # edited\n")
    (tmp_path / "other.py").unlink()
    assert b"edited" in store.sweeps.get_plan(client.start_sweep("mine").id).suites[0].source
    with pytest.raises(InvalidRequestError, match=r"other\.py"):
        client.start_sweep("other")


def test_a_path_is_refused_even_if_the_settings_list_it(client, tmp_path):
    for name in (str(tmp_path / "mine.py"), "mine.py", "../mine"):
        with pytest.raises(
            InvalidRequestError, match=r"no file by its path.*`suites` in its settings"
        ):
            client.start_sweep(name)
    assert list(client.list_sweeps()) == []


@pytest.mark.parametrize(
    "number", ["repeats", "processes", "timeout_seconds", "rounding_limit", "rounding_limit_16bit"]
)
def test_an_unset_number_is_the_default_and_zero_is_refused(client, number):
    assert getattr(client.start_sweep().request, number) > 0
    with pytest.raises(InvalidRequestError, match=number.split("_")[0]):
        client.start_sweep(**{number: 0})


def test_pages_have_a_default_and_a_largest_size(channel, store):
    add_large_sweep(store)
    findings = SamebitsServiceStub(channel).ListFindings
    for asked, given in ((None, 100), (7, 7), (10**9, 1000)):
        page = findings(api.ListFindingsRequest(sweep_id="latest", page_size=asked))
        assert (len(page.findings), page.sweep_id, page.revision) == (given, "large", 9)


@pytest.mark.parametrize(
    ("method", "fields", "message"),
    [
        ("ListSweeps", {"page_size": 0}, "page_size must be above 0"),
        ("ListSweeps", {"page_token": "'; --"}, "page token"),
        ("ListFindings", {"sweep_id": "s", "severities": [90]}, "unknown severity number 90"),
        ("ListObservations", {"sweep_id": "s", "statuses": [0]}, "unknown status number 0"),
        ("ListObservations", {"sweep_id": "s", "statuses": [1], "gaps_only": True}, "not both"),
        ("StartSweep", {"request": {"checks": [90]}}, "unknown check number 90"),
    ],
)
def test_what_only_another_client_can_send_is_refused(channel, store, method, fields, message):
    add_sweep(store, "s")
    with pytest.raises(grpc.RpcError) as raised:
        getattr(SamebitsServiceStub(channel), method)(getattr(api, f"{method}Request")(**fields))
    assert raised.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert message in raised.value.details()


@pytest.mark.parametrize("option", ["listen", "http"])
def test_a_busy_port_is_refused(store, daemon, option):
    busy = daemon.address if option == "listen" else daemon.http
    message = rf"cannot listen on {busy} \(Address already in use\).*--{option}"
    with pytest.raises(InvalidRequestError, match=message), in_process(store, **{option: busy}):
        pass


def test_ipv6_loopback(store):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with in_process(store, listen="[::1]:0", http="[::1]:0") as daemon:
        assert "samebits_findings" in daemon.scrape()
        with Client(daemon.address) as client:
            assert list(client.list_sweeps()) == []
