"""Both clients, against a real server and store."""

import asyncio
import inspect
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

import samebits
from samebits import (
    Check,
    InvalidRequestError,
    Kind,
    NotFoundError,
    SamebitsError,
    Severity,
    State,
    UnavailableError,
)
from samebits_daemon.local.records import LocalRecords
from samebits_daemon.store import Store
from tests.server.daemon import GatedFleet, in_process
from tests.server.seed import add_large_sweep, add_sweep


class Awaited:
    """An AsyncClient that is called like a Client."""

    def __init__(self, *arguments, **options):
        self._client = samebits.AsyncClient(*arguments, **options)
        self._runner = asyncio.Runner()

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            if isinstance(result, AsyncIterator):
                return self._items(result)
            return self._runner.run(result)

        return call

    def _items(self, iterator):
        async def following():
            return await anext(iterator, None)

        while (item := self._runner.run(following())) is not None:
            yield item


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    made = []

    def make(*arguments, **options):
        kind = samebits.Client if request.param == "blocking" else Awaited
        made.append(kind(*arguments, **options))
        return made[-1]

    yield make
    for client in made:
        client.close()
        if isinstance(client, Awaited):
            client._runner.close()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("state")) as store:
        for number in range(4):
            add_sweep(store, f"old{number}")
        add_large_sweep(store)
        yield store


@pytest.fixture(scope="module")
def daemon(store):
    fleet = GatedFleet()
    fleet.gate.set()
    with in_process(store, fleet) as daemon:
        yield daemon


@pytest.fixture
def client(connect, daemon):
    return connect(daemon.address)


def test_both_clients_have_the_same_methods_and_arguments():
    def methods(kind):
        found = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
        return {name: inspect.signature(method).parameters for name, method in found.items()}

    assert methods(samebits.Client) == methods(samebits.AsyncClient)


def test_help_shows_the_blocking_clients_own_signatures():
    assert inspect.signature(samebits.Client.get_sweep).return_annotation is samebits.Sweep
    watch = samebits.Client.watch_sweep
    assert inspect.signature(watch).return_annotation == Iterator[samebits.Sweep]
    assert watch.__qualname__ == "Client.watch_sweep"
    assert watch.__doc__ == samebits.AsyncClient.watch_sweep.__doc__
    assert not inspect.iscoroutinefunction(samebits.Client.get_sweep)


def test_a_blocking_listing_outlives_the_event_loop_in_which_it_began(daemon):
    async def begin():
        findings = client.list_findings("large")
        next(findings)
        return findings

    with samebits.Client(daemon.address) as client:
        assert len(list(asyncio.run(begin()))) == 1199


def test_a_report_of_several_pages_equals_the_stores(client, store):
    report = client.get_report("lar")
    assert (len(report.findings), len(report.gaps), len(report.devices)) == (1200, 1200, 2)
    assert report == store.get_report("large")
    assert list(client.list_observations("large")) == list(
        store.observations.list_observations("large")
    )


@pytest.mark.parametrize(
    "filters",
    [
        {"checks": "backward"},
        {"configs": "deterministic", "dtypes": ["float16"]},
        {"devices": ("b/cpu",), "match": ["op1?", "op7"], "checks": [Check.FORWARD]},
    ],
)
def test_filters_choose_what_the_store_would(client, store, filters):
    for listing, everything in (("list_findings", 1200), ("list_observations", 2400)):
        chosen = list(getattr(client, listing)("large", **filters))
        assert 0 < len(chosen) < everything
        assert chosen == list(getattr(LocalRecords(store), listing)("large", **filters))


def test_enums_may_be_text(client):
    findings = client.list_findings("large", kinds="inaccurate", severities=["Error"])
    assert {(one.kind, one.severity) for one in findings} == {(Kind.INACCURATE, Severity.ERROR)}
    assert {one.status for one in client.list_observations("large", statuses="ok")} == {"ok"}


@pytest.mark.parametrize("limit", [None, 0, 1, 2, 3, 1000])
def test_sweeps_come_newest_first_up_to_the_limit(client, store, limit, monkeypatch):
    monkeypatch.setattr("samebits._calls.PAGE_SIZE", 2)
    assert list(client.list_sweeps(limit=limit)) == list(store.sweeps.list_sweeps())[:limit]


def test_latest_stays_one_sweep_from_page_to_page(connect, tmp_path):
    with Store(tmp_path) as store, in_process(store) as daemon:
        add_large_sweep(store)
        findings = connect(daemon.address).list_findings("latest")
        next(findings)
        add_sweep(store, "newer")
        assert len(list(findings)) == 1199


def test_every_option_reaches_the_daemon(client):
    options = {
        "configs": ("strict",),
        "checks": (Check.BACKWARD,),
        "dtypes": ("float16",),
        "match": ("conv*",),
        "devices": ("cpu",),
        "repeats": 7,
        "processes": 1,
        "timeout_seconds": 9.5,
        "reference_device": "a",
        "rounding_limit": 100.0,
        "rounding_limit_16bit": 4.0,
    }
    sweep = client.start_sweep("quick", **options | {"configs": "strict", "checks": "backward"})
    assert sweep.state is State.QUEUED
    assert sweep.request == samebits.SweepRequest(suites=("quick",), **options)
    assert list(client.watch_sweep(sweep.id))[-1].request == sweep.request


def test_a_sweep_that_fails_gives_a_report_that_is_not_clean(client):
    changes = []
    report = client.sweep(on_change=changes.append)
    assert (report.sweep.state, report.exit_status()) == (State.FAILED, 3)
    assert "the cluster is away" in report.sweep.error
    assert changes[-1] == report.sweep == client.cancel_sweep(report.sweep.id)


def test_on_change_may_be_a_coroutine(daemon):
    changes = []

    async def note(sweep):
        changes.append(sweep)

    async def sweep():
        async with samebits.AsyncClient(daemon.address) as client:
            return await client.sweep(on_change=note)

    assert asyncio.run(sweep()).sweep == changes[-1]


def test_an_asyncio_client_keeps_to_one_loop(daemon):
    client = samebits.AsyncClient(daemon.address)
    with asyncio.Runner() as first, asyncio.Runner() as second:
        first.run(client.get_sweep("large"))
        with pytest.raises(SamebitsError, match="another event loop"):
            second.run(client.get_sweep("large"))
        first.run(client.close())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.get_sweep("nope"), NotFoundError, "no sweep 'nope'"),
        (lambda c: c.get_sweep("é" * 50_000), NotFoundError, "no sweep 'éé"),
        (lambda c: c.cancel_sweep("nope"), NotFoundError, "no sweep 'nope'"),
        (lambda c: c.list_devices("nope"), NotFoundError, "no sweep 'nope'"),
        (lambda c: list(c.watch_sweep("nope")), NotFoundError, "no sweep 'nope'"),
        (lambda c: list(c.list_findings("old")), NotFoundError, "several sweeps"),
        (lambda c: c.list_devices(), UnavailableError, "the cluster is away"),
        (lambda c: c.get_sweep(""), InvalidRequestError, "name a sweep"),
        (lambda c: c.get_sweep(7), InvalidRequestError, "sweep_id cannot be 7"),
        (lambda c: c.start_sweep("qiuck"), InvalidRequestError, "did you mean 'quick'"),
        (lambda c: c.start_sweep(configs="thraeds=1"), InvalidRequestError, "'threads'"),
        (lambda c: c.start_sweep(checks="up"), InvalidRequestError, "unknown check 'up'"),
        (lambda c: c.start_sweep(repeats="3"), InvalidRequestError, "repeats cannot be '3'"),
        (lambda c: c.start_sweep(repeats=2**40), InvalidRequestError, "repeats cannot be"),
        (lambda c: c.start_sweep(repeat=3), InvalidRequestError, "unknown argument 'repeat'"),
        (lambda c: c.start_sweep(["quick"]), InvalidRequestError, "expected text, not list"),
        (lambda c: c.list_findings("large", kind="x"), InvalidRequestError, "argument 'kind'"),
        (lambda c: list(c.list_sweeps(limit=-1)), InvalidRequestError, "limit takes"),
    ],
)
def test_mistakes_raise_our_own_errors(client, call, error, message):
    with pytest.raises(error, match=message):
        call(client)


@pytest.mark.parametrize("address", ["", "7447", ":7447", "a", "a:b", "a:70000", "http://a:1", 7])
def test_a_bad_address_is_refused(connect, address):
    with pytest.raises(InvalidRequestError, match="write HOST:PORT"):
        connect(address)


def test_a_bad_timeout_is_refused(connect):
    with pytest.raises(InvalidRequestError, match="timeout takes seconds above 0"):
        connect(timeout=0)


def test_a_daemon_that_is_not_there_is_named(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=f"cannot reach a daemon at {address} .*refused"):
            connect(address).get_sweep("latest")


def test_a_silent_daemon_times_out(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.2)
        with pytest.raises(UnavailableError, match=r"did not answer in 0\.2 s"):
            client.get_sweep("latest")


def test_another_kind_of_server_is_told_apart(connect):
    other = grpc.server(ThreadPoolExecutor(1))
    port = other.add_insecure_port("127.0.0.1:0")
    other.start()
    try:
        with pytest.raises(UnavailableError, match="is not a samebits daemon"):
            connect(f"127.0.0.1:{port}").get_sweep("latest")
    finally:
        other.stop(None).wait()


def test_a_closed_client_says_so(client):
    client.get_sweep("large")
    client.close()
    with pytest.raises(SamebitsError, match="this client is closed"):
        client.get_sweep("large")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_never_goes_through_a_proxy(daemon, host):
    address = daemon.address.replace("127.0.0.1", host)
    script = f"import samebits; print(samebits.Client({address!r}).get_sweep('large').id)"
    with closing(socket.socket()) as broken:
        broken.bind(("127.0.0.1", 0))
        environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
        environment["http_proxy"] = f"http://127.0.0.1:{broken.getsockname()[1]}"
        said = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert said == "large\n"
