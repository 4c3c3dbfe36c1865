import gzip
import http.client
import re
import socket
import ssl
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import trustme

from samebits import Severity, State, UnavailableError
from samebits._address import Address
from samebits.records import Coverage
from samebits_daemon.server.security import Guard, Security
from samebits_daemon.server.web import pages, web_server
from samebits_daemon.server.web.web_server import WebServer
from tests.server.seed import add_sweep
from tests.store import examples

LOOPBACK = Address("127.0.0.1", 0)
FINDING = "0123456789abcdef"


@contextmanager
def serving(store, trust=None, **options):
    def get(path, **headers):
        port = server.server_address[1]
        if trust:
            connection = http.client.HTTPSConnection("127.0.0.1", port, context=trust, timeout=600)
        else:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        with closing(connection):
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return SimpleNamespace(
                status=response.status, headers=response.headers, body=response.read()
            )

    with WebServer(LOOPBACK, store, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.get = get
        try:
            yield server
        finally:
            server.shutdown()


def add_failed(store, sweep_id="failed1", **fields):
    usual = {"coverage": Coverage(planned=1, ok=1), "finished_at": examples.NOON}
    add_sweep(store, sweep_id, [examples.device()], **usual | fields)
    case = examples.case()
    store.cases.set_cases(sweep_id, [case])
    store.evidence.add_observations(sweep_id, [examples.observed(case)])
    store.findings.put_findings(sweep_id, [examples.finding(FINDING, severity=Severity.ERROR)])


def headline(response):
    return re.search("<h1>(.*?)</h1>", response.body.decode())[1]


def test_a_page_by_id_prefix_or_latest_that_follows_the_waivers(store):
    add_failed(store)
    with serving(store) as server:
        server.suggest(Address("127.0.0.1", 7001))
        page = server.get("/sweeps/failed1")
        assert (page.status, headline(page)) == (200, "Failed")
        assert b"--server 127.0.0.1:7001" in page.body
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert server.get("/sweeps/fai").body == server.get("/sweeps/latest").body == page.body
        packed = server.get("/sweeps/latest", **{"Accept-Encoding": "br, gzip"})
        assert gzip.decompress(packed.body) == page.body
        waiver = store.waivers.add_waiver(
            "known", datetime.now(UTC) + timedelta(1), findings=[FINDING]
        )
        assert headline(server.get("/sweeps/latest")) == "Passed"
        store.waivers.remove_waiver(waiver.id)
        assert headline(server.get("/sweeps/latest")) == "Failed"
        store.sweeps.discard_sweep("failed1")
        assert server.get("/sweeps/failed1").status == 404


def test_the_index_pages_through_every_sweep(store):
    with serving(store) as server:
        assert b"no sweeps yet" in server.get("/").body
        for number in range(55):
            add_sweep(store, f"s{number}", state=State.CANCELLED, schedule="<i>nightly</i>")
        first = server.get("/").body.decode()
        second = server.get("/" + re.search(r'href="(\?page=.*?)"', first)[1]).body.decode()
    listed = re.findall(r'href="sweeps/s(\d+)"', first + second)
    assert listed == [str(number) for number in reversed(range(55))]
    assert "&lt;i&gt;nightly" in first
    assert "Older sweeps" not in second


def test_what_cannot_be_served_says_why(store, monkeypatch):
    def away(*_):
        raise UnavailableError("the password is wrong")

    add_failed(store, coverage=Coverage(planned=pages.MOST_OBSERVATIONS + 1))
    with serving(store) as server:
        for path in ("/x", "/sweeps/", "/sweeps/%00", "/sweeps/%ff", "/sweeps/../x", "//["):
            assert server.get(path).status == 404, path
        assert b"&lt;img&gt;" in server.get("/sweeps/%3Cimg%3E").body
        assert server.get("/?page=x").status == 400
        large = server.get("/sweeps/latest")
        assert large.status == 422
        assert b"samebits show failed1 --html" in large.body
        monkeypatch.setattr(store.sweeps, "get_sweep", away)
        broken = server.get("/sweeps/latest")
        assert broken.status == 503
        assert b"password" not in broken.body
        assert server.get("/healthz").status == 200


@pytest.mark.parametrize("path", ["/healthz", "/metrics", "/", "/sweeps/latest", "/none"])
def test_head_gives_the_headers_of_get_and_no_body(store, path):
    add_failed(store)
    with serving(store) as server, socket.create_connection(server.server_address) as connection:
        connection.sendall(f"HEAD {path} HTTP/1.0\r\n\r\n".encode())
        with connection.makefile("rb") as answer:
            head, _, body = answer.read().partition(b"\r\n\r\n")
        whole = server.get(path)
    assert (int(head.split()[1]), body) == (whole.status, b"")
    assert f"Content-Type: {whole.headers['Content-Type']}".encode() in head


def test_without_tokens_only_local_names_are_answered(store):
    with serving(store) as server:
        for host, status in {"localhost:1": 200, "[::1]:1": 200, "rebound.test": 403}.items():
            assert server.get("/", Host=host).status == status
        assert server.get("/metrics", Host="rebound.test").status == 200


def test_pages_need_a_token_over_tls_and_silent_clients_hold_up_nobody(
    store, tmp_path, monkeypatch
):
    token = "a-token-of-enough-length"
    (tmp_path / "token").write_text(token)
    guard = Guard(Security(read_token_file=tmp_path / "token"), LOOPBACK)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(trust := ssl.create_default_context())
    monkeypatch.setattr(web_server, "SILENT_CONNECTIONS", 4)
    add_failed(store)
    with serving(store, trust, guard=guard, tls=tls) as server, ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection(server.server_address, timeout=20))
            for _ in range(6)
        ]
        assert server.get("/metrics").status == server.get("/healthz").status == 200
        assert silent[0].recv(1) == b""  # dropped, well before its own time was up
        for path in ("/", "/sweeps/latest", "/sweeps/none", "/metrics/"):
            refusal = server.get(path, Authorization="Bearer another-token-of-some-length")
            assert refusal.status == 401
            assert refusal.headers["WWW-Authenticate"].startswith("Basic ")
        assert server.pages_url == f"https://127.0.0.1:{server.server_address[1]}/"
        basic = "Basic " + b64encode(f"me:{token}".encode()).decode()
        assert headline(server.get("/sweeps/latest", Authorization=basic, Host="a.b")) == "Failed"


def test_a_crowd_shares_one_page_and_leaves_the_metrics_alone(store, monkeypatch):
    add_failed(store)
    gate, readings, read = threading.Event(), [], store.observations.list_observations

    def slowly(sweep_id):
        readings.append(sweep_id)
        gate.wait(120)
        return read(sweep_id)

    monkeypatch.setattr(store.observations, "list_observations", slowly)
    crowd = web_server.PAGE_REQUESTS + 3
    with serving(store) as server, ThreadPoolExecutor(crowd) as pool:
        answers = as_completed(pool.submit(server.get, "/sweeps/latest") for _ in range(crowd))
        try:
            assert [next(answers).result().status for _ in range(3)] == [503] * 3
            assert server.get("/metrics").status == 200
        finally:
            gate.set()
        assert [each.result().status for each in answers] == [200] * web_server.PAGE_REQUESTS
    assert readings == ["failed1"]


@pytest.mark.parametrize(("room", "made"), [(1 << 20, ["a", "b"]), (1, ["a", "b", "a"])])
def test_pages_are_kept_only_while_there_is_room(store, monkeypatch, room, made):
    readings, read = [], store.observations.list_observations
    monkeypatch.setattr(
        store.observations, "list_observations", lambda id: readings.append(id) or read(id)
    )
    monkeypatch.setattr(pages, "_KEPT_BYTES", room)
    add_failed(store, "a"), add_failed(store, "b")
    kept = pages.Pages(store)
    for sweep_id in "aaba":
        kept.sweep(sweep_id)
    assert readings == made
