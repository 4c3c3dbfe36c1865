import logging
import time
from importlib.metadata import version
from pathlib import Path
from urllib.error import HTTPError

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from samebits import Client, NotFoundError, PermissionDeniedError, UnavailableError
from samebits.v1 import service_pb2, service_pb2_grpc
from samebits_daemon.server.metrics.daemon import DaemonCollector
from tests.server.daemon import GatedFleet, eventually, fetch, in_process, series, value
from tests.server.prometheus import promtool

TOKEN = "an-operators-own-token"


def own(daemon):
    return fetch(f"http://{daemon.http}/metrics/daemon")


def calls(daemon):
    return {(c["method"], c["code"]): n for c, n in series(own(daemon), "grpc_calls_total")}


def away(*_):
    raise UnavailableError("disk I/O error")


def test_calls_are_counted_and_each_failure_is_logged_once(store, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (tmp_path / "tokens").write_text(TOKEN)
    with (
        in_process(store, security={"operator_token_file": tmp_path / "tokens"}) as daemon,
        Client(daemon.address, token=TOKEN) as client,
        Client(daemon.address, token="not-" + TOKEN) as stranger,
        grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        metadata = [("authorization", f"Bearer {TOKEN}")]
        sweep = client.start_sweep()
        with pytest.raises(NotFoundError):
            client.get_sweep(TOKEN)  # its arguments mixed up
        with pytest.raises(PermissionDeniedError):
            stranger.get_sweep(sweep.id)
        for name in ("/made.Up/One", "/made.Up/Two"):
            with pytest.raises(grpc.RpcError):
                channel.unary_unary(name)(b"", metadata=metadata)
        stub = service_pb2_grpc.SamebitsServiceStub(channel)
        watch = stub.WatchSweep(service_pb2.WatchSweepRequest(sweep_id=sweep.id), metadata=metadata)
        next(watch)
        watch.cancel()
        expected = {
            ("StartSweep", "OK"): 1,
            ("GetSweep", "NOT_FOUND"): 1,
            ("GetSweep", "UNAUTHENTICATED"): 1,
            ("unknown", "UNIMPLEMENTED"): 2,
            ("WatchSweep", "CANCELLED"): 1,
        }
        eventually(lambda: sum(calls(daemon).values()) == 6)
        assert calls(daemon) == expected
        assert value(own(daemon), "grpc_call_duration_seconds_count", method="GetSweep") == 2
    logged = [each.fields for each in caplog.records if hasattr(each, "fields")]
    assert len(logged) == 5
    assert {(f["method"], f["code"]) for f in logged} == expected.keys() - {("StartSweep", "OK")}
    assert TOKEN not in caplog.text


def test_the_daemon_describes_itself_as_the_docs_say_even_without_its_store(store, monkeypatch):
    store.tensors.put(b"x" * 5000)
    fleet = GatedFleet()
    with (
        store.tensors.in_use(),  # or the daemon would prune a tensor that no sweep names
        in_process(store, fleet) as daemon,
        Client(daemon.address) as client,
    ):
        assert [number for _, number in series(own(daemon), "sweeps")] == [0, 0]
        for _ in range(3):
            client.start_sweep()
        fleet.waiting.acquire()
        eventually(lambda: series(own(daemon), "store_size_bytes"))
        text = fetch(f"http://{daemon.http}/metrics")

        monkeypatch.setattr(store.sweeps, "newest_sweeps", away)
        with pytest.raises(HTTPError, match="503"):
            daemon.scrape()
        without_store = own(daemon)

    for each in (text, without_store):
        assert [value(each, "sweeps", state=state) for state in ("queued", "running")] == [2, 1]
        assert value(each, "build_info", version=version("samebits")) == 1
        assert value(each, "store_size_bytes", part="tensors") == 5000
        assert value(each, "store_size_bytes", part="records") > 0
    assert promtool("check", "metrics", input=text) == (0, "")
    assert "samebits_findings" not in without_store
    manual = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text()
    families = {each.name: each for each in text_string_to_metric_families(without_store)}
    assert [name for name in families if f"`{name}" not in manual] == []
    assert 0 < families["process_start_time_seconds"].samples[0].value < time.time() + 60
    assert families["process_resident_memory_bytes"].samples[0].value > 1 << 20


def test_the_stores_size_is_measured_once_a_minute_and_is_absent_when_it_cannot_be(
    store, monkeypatch
):
    now = [0.0]
    collector = DaemonCollector(store, dict, lambda: now[0])

    def tensors():
        samples = (sample for family in collector.collect() for sample in family.samples)
        return [each.value for each in samples if each.labels == {"part": "tensors"}]

    eventually(lambda: tensors() == [0])
    store.tensors.put(b"abc")
    assert tensors() == [0]
    now[0] += 60
    eventually(lambda: tensors() == [3])
    monkeypatch.setattr(store, "sizes", away)
    now[0] += 60
    eventually(lambda: tensors() == [])
