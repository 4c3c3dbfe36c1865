"""Tokens and TLS, on real sockets."""

import asyncio
import base64
import logging
import ssl
import urllib.error
import urllib.request
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from samebits import (
    AsyncClient,
    Client,
    InvalidRequestError,
    PermissionDeniedError,
    State,
    UnavailableError,
)
from samebits._address import parse_address
from samebits.v1 import service_pb2
from samebits_daemon.cli import main
from samebits_daemon.server.security import Guard, Role, Security
from samebits_daemon.server.settings import Settings
from tests.server.daemon import FREE_PORTS, GatedFleet, fetch, in_process
from tests.store.examples import PLAN, sweep

OPERATOR, READER, STRANGER = "operator-0123456789", "reader-0123456789", "stranger-0123456789"
READING = {"DiffSweeps", "GetDiff", "GetInventory", "GetSweep", "WatchSweep"}
READING |= {f"List{what}" for what in ["Baselines", "Devices", "Findings", "Observations"]}
READING |= {f"List{what}" for what in ["Schedules", "Suspects", "Sweeps", "Waivers"]}
SERVICE = service_pb2.DESCRIPTOR.services_by_name["SamebitsService"]
BEYOND = parse_address("0.0.0.0:7447")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "operator").write_text(f"\ufeff{OPERATOR}\r\nthe-next-{OPERATOR}\r\n")
    (folder / "reader").write_text(READER)
    ours, theirs = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca")
    theirs.cert_pem.write_to_path(folder / "other_ca")
    for name, ca in {"server": ours, "client": ours, "outsider": theirs}.items():
        issued = ca.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


def tokens(files):
    return {"operator_token_file": files / "operator", "read_token_file": files / "reader"}


def tls(files, name="server"):
    return {"tls_certificate": files / f"{name}.crt", "tls_key": files / f"{name}.key"}


def page(url, token=None, ca=None):
    """The status that a browser would get."""
    basic = base64.b64encode(f"anyone:{token}".encode()).decode()
    request = urllib.request.Request(
        url, headers={"Authorization": f"Basic {basic}"} if token else {}
    )
    secure = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca))
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), secure).open(
            request
        ) as got:
            return got.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def test_every_call_wants_a_token_and_only_an_operator_changes_anything(store, files, caplog):
    caplog.set_level(logging.DEBUG)
    denied = grpc.StatusCode.PERMISSION_DENIED

    def code(channel, method, token):
        call = channel.unary_stream(f"/{SERVICE.full_name}/{method}")
        metadata = [("authorization", f"Bearer {token}")] if token else []
        responses = call(b"", metadata=metadata)
        with suppress(grpc.RpcError):
            list(responses)
        assert "0123456789" not in (responses.details() or "")
        return responses.code()

    (fleet := GatedFleet()).gate.set()
    with (
        in_process(store, fleet, security=tokens(files)) as daemon,
        grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        methods = list(SERVICE.methods_by_name)
        for token in (None, STRANGER, READER[:-1], OPERATOR + "x"):
            assert {code(channel, m, token) for m in methods} == {grpc.StatusCode.UNAUTHENTICATED}
        assert {m for m in methods if code(channel, m, READER) is not denied} == READING
        refusals = {denied, grpc.StatusCode.UNAUTHENTICATED}
        assert not refusals & {code(channel, m, f"the-next-{OPERATOR}") for m in methods}
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
    assert "0123456789" not in caplog.text


def test_both_clients_and_the_command_line_over_tls(store, files, monkeypatch, capsys):
    store.sweeps.create_sweep(sweep(state=State.COMPLETE), PLAN)
    tomorrow = datetime.now(UTC) + timedelta(days=1)

    async def watched(address):
        async with AsyncClient(address, token=READER, tls_ca=files / "ca") as client:
            return [each.id async for each in client.watch_sweep("s1")]

    with in_process(store, security=tokens(files) | tls(files)) as daemon:
        assert asyncio.run(watched(daemon.address)) == ["s1"]
        with Client(daemon.address, token_file=files / "operator", tls_ca=files / "ca") as client:
            assert client.add_waiver("known", tomorrow, match="a").id
        for wrong, cause in (({}, "may want TLS"), ({"tls_ca": files / "other_ca"}, "trusts")):
            with (
                Client(daemon.address, token=OPERATOR, **wrong) as client,
                pytest.raises(UnavailableError, match=cause),
            ):
                client.get_sweep("s1")

        monkeypatch.setenv("SAMEBITS_TLS_CA", str(files / "ca"))
        assert main(["sweeps", "--server", daemon.address]) == 2
        assert "set SAMEBITS_TOKEN" in capsys.readouterr().err
        monkeypatch.setenv("SAMEBITS_TOKEN", READER)
        assert main(["sweeps", "--server", daemon.address]) == 0
        with (
            Client(daemon.address) as client,
            pytest.raises(PermissionDeniedError, match="only read"),
        ):
            client.cancel_sweep("s1")

        assert "samebits_" in fetch(f"http://{daemon.http}/metrics")
        assert page(f"http://{daemon.http}/healthz") == 200
        statuses = [
            page(f"https://{daemon.http}/", t, files / "ca") for t in (None, STRANGER, READER)
        ]
        assert statuses == [401, 401, 200]
        # No browser is asked for a token that it would send in the clear.
        assert page(f"http://{daemon.http}/") == page(f"http://{daemon.http}/", READER) == 403


def test_a_reload_renews_the_certificate_and_the_tokens(store, files, tmp_path):
    (tmp_path / "token").write_text(STRANGER)
    renewed = {"read_token_file": tmp_path / "token", **tls(files, "outsider")}
    with in_process(store, security=tokens(files) | tls(files)) as daemon:
        daemon.settings.reload(lambda: Settings(**FREE_PORTS, security=renewed))
        assert page(f"https://{daemon.http}/", STRANGER, files / "other_ca") == 200
        with Client(daemon.address, token=STRANGER, tls_ca=files / "other_ca") as client:
            assert client.list_waivers() == []
        with (
            Client(daemon.address, token=READER, tls_ca=files / "other_ca") as client,
            pytest.raises(PermissionDeniedError),
        ):
            client.list_waivers()


def test_mutual_tls_admits_only_its_own_authority(store, files):
    with in_process(store, security=tls(files) | {"tls_client_ca": files / "ca"}) as daemon:
        with Client(daemon.address, tls_ca=files / "ca", **tls(files, "client")) as client:
            assert client.list_waivers() == []
        for shown in ({}, tls(files, "outsider")):
            with (
                Client(daemon.address, tls_ca=files / "ca", **shown) as client,
                pytest.raises(UnavailableError),
            ):
                client.list_waivers()


def test_beyond_loopback_both_are_needed_or_an_opt_out(files):
    for given, lacks in (({}, "TLS and a token"), (tokens(files), "TLS"), (tls(files), "a token")):
        with pytest.raises(InvalidRequestError, match=f"gRPC needs {lacks}:"):
            Security(**given).check(BEYOND)
        assert not Guard(Security(**given), BEYOND).may_read_pages(f"Bearer {OPERATOR}")
    for given in (tokens(files) | tls(files), {"insecure": True}):
        Security(**given).check(BEYOND)
        assert Guard(Security(**given), BEYOND).may_read_pages(f"Bearer {READER}")


def test_a_token_goes_beyond_loopback_only_under_tls():
    def encrypted(address, **credentials):
        with Client(address, token=READER, **credentials) as client:  # it contacts nothing
            return client._endpoint.access.tls is not None

    assert encrypted("daemon.invalid:7447")
    assert not encrypted("daemon.invalid:7447", tls=False)
    assert not encrypted("127.0.0.1:7447")


def test_mistakes_are_named_and_leave_the_old_tokens_in_force(files, tmp_path):
    guard = Guard(Security(**tokens(files)), BEYOND)
    (tmp_path / "short").write_text("hunter2\n")
    (tmp_path / "empty").write_text("\n")
    for mistake, cause in (
        ({"read_token_file": tmp_path / "short"}, "short, line 1: a token is at least 16"),
        ({"read_token_file": tmp_path / "empty"}, "holds no token"),
        ({"read_token_file": tmp_path / "absent"}, "cannot read .*absent"),
        (tokens(files) | {"read_token_file": files / "operator"}, "operator's token too"),
        (tls(files) | {"tls_key": files / "client.key"}, "not a certificate and its"),
        (tls(files) | {"tls_client_ca": files / "reader"}, "holds no certificate"),
    ):
        with pytest.raises(InvalidRequestError, match=cause) as refused:
            guard.update(Security(**mistake))
        assert "hunter2" not in str(refused.value)
    assert guard.role(f"bearer {READER}") is Role.READER
