"""Past a limit comes a quick refusal, and below it a slow reader costs nothing."""

import dataclasses
from contextlib import suppress

import grpc
import pytest

from samebits import Client, LimitError, State
from samebits.v1 import service_pb2, service_pb2_grpc
from samebits_daemon.server import limits
from tests.server.daemon import GatedFleet, eventually, in_process
from tests.server.seed import add_sweep


def test_watchers_cannot_starve_other_calls(store):
    add_sweep(store, "long", state=State.RUNNING)
    with in_process(store) as daemon, Client(daemon.address) as client:
        watches = [client.watch_sweep("long") for _ in range(256)]
        assert {next(watch).state for watch in watches} == {State.RUNNING}
        with pytest.raises(LimitError, match="256 watches are open already"):
            next(client.watch_sweep("long"))
        sweep = client.get_sweep("long")

        def admitted():
            with suppress(LimitError):
                return next(client.watch_sweep("long"))

        watches.pop().close()
        eventually(admitted)
        store.sweeps.save_sweep(dataclasses.replace(sweep, revision=1, state=State.COMPLETE))
        assert {next(watch).state for watch in watches} == {State.COMPLETE}


def test_too_large_a_request_is_refused_and_leaves_no_sweep(store):
    matrix = ",".join(f"{flag}=on|off" for flag in ("tf32", "mkldnn", "deterministic"))
    with in_process(store) as daemon, Client(daemon.address) as client:
        for options, cause in (
            ({"match": ["x" * limits.REQUEST_BYTES]}, "larger than max"),
            ({"match": ["x"] * (limits.LIST_ITEMS + 1)}, "match holds 2,001 items"),
            ({"configs": [matrix] * 129}, "over 1,024 configs"),
        ):
            with pytest.raises(LimitError, match=cause):
                client.start_sweep(**options)
        assert list(client.list_sweeps()) == []


def test_a_full_queue_answers_with_resource_exhausted(store):
    fleet = GatedFleet()
    with (
        in_process(store, fleet, limits={"queued_sweeps": 1}) as daemon,
        grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        start = service_pb2_grpc.SamebitsServiceStub(channel).StartSweep
        start(service_pb2.StartSweepRequest())
        assert fleet.waiting.acquire(timeout=60)
        start(service_pb2.StartSweepRequest())
        with pytest.raises(grpc.RpcError) as refused:
            start(service_pb2.StartSweepRequest())
        assert refused.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_nothing_piles_up_for_a_watcher_that_does_not_read(store):
    add_sweep(store, "long", state=State.RUNNING)
    sweep = dataclasses.replace(store.sweeps.get_sweep("long"), notes=("x" * 2**20,))
    # A small window, as on a slow link, so that what is unread stays on the daemon's side.
    narrow = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
    with in_process(store) as daemon, grpc.insecure_channel(daemon.address, narrow) as channel:
        watch = service_pb2_grpc.SamebitsServiceStub(channel).WatchSweep
        slow, quick = (watch(service_pb2.WatchSweepRequest(sweep_id="long")) for _ in range(2))
        assert next(slow).sweep.revision == next(quick).sweep.revision == 0
        for revision in range(1, 21):
            store.sweeps.save_sweep(dataclasses.replace(sweep, revision=revision))
            assert next(quick).sweep.revision == revision
        store.sweeps.save_sweep(dataclasses.replace(sweep, revision=21, state=State.COMPLETE))
        late = [response.sweep.revision for response in slow]
    assert late[-1] == 21
    assert len(late) <= 6
