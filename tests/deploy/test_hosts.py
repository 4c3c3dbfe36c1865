"""The guide's fleet on bare metal: three machines under systemd, and a laptop as the client."""

import json
import re

import pytest

from tests.deploy.hosts import ADDRESSES, FAULT, FLEET_GUIDE, WORKLOADS, blocks, hosts
from tests.deploy.shipped import DEPLOY, ROOT
from tests.docs.test_pages import anchors
from tests.server.daemon import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SETTINGS = "/etc/samebits/settings"
SERVER = "--server samebits.example:7447"
HELD = "/etc/held"  # while this file exists, a machine's runner waits in the middle of a case
WAITING = f"""
import pathlib, time

@samebits.workload(inputs=lambda: (torch.randn(8),))
def waiting(x):
    while os.path.exists({HELD!r}):
        pathlib.Path("/var/cache/samebits-ray/waiting").touch()
        time.sleep(0.1)
    return -x
"""
WEBHOOK = """
from http.server import *

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with open("/srv/alerts", "ab") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])).strip() + b"\\n")
        self.send_response(200)
        self.end_headers()

HTTPServer(("127.0.0.1", 5001), Handler).serve_forever()
"""
ROUTE = """
route: { receiver: pager, group_by: [alertname], group_wait: 1s }
receivers:
  - { name: pager, webhook_configs: [{ url: "http://127.0.0.1:5001" }] }
"""


class Fleet:
    def __init__(self, head, b, c, laptop):
        self.head, self.b, self.c, self.laptop = head, b, c, laptop
        _, *self.exports, _ = blocks(FLEET_GUIDE, "3. Check that every GPU is listed")[0].split(
            "\n"
        )[:4]

    def samebits(self, arguments, **options):
        script = "\n".join([*self.exports, f"/opt/samebits/bin/samebits {arguments} {SERVER}"])
        return self.laptop.run(script, **options)

    def json(self, arguments, status=0):
        done = self.samebits(f"{arguments} --json")
        assert done.returncode == status, done.stdout + done.stderr + self.head.journal()
        return json.loads(done.stdout)

    def nodes(self):
        listed = self.samebits("devices --json").stdout or '{"devices": []}'
        return sorted(device["node"] for device in json.loads(listed)["devices"])


@pytest.fixture(scope="module")
def fleet():
    with hosts("head", "b", "c", "laptop") as (head, b, c, laptop):
        _, on_the_head, on_the_others = blocks(FLEET_GUIDE, "Bare metal")
        for host in (head, b, c):  # as Debian's installer writes it
            own = f"127.0.1.1 {host.name}\n"
            host.write("/etc/hosts", own + host(f"grep -vw {host.name} /etc/hosts"))
        head(*blocks(FLEET_GUIDE, "1. Make the secrets"))
        head(on_the_head)
        for host in (b, c):
            host.write("ray-token", head("cat deploy/secrets/ray-token"))
            host(on_the_others)
        for name in ("tls.crt", "operator-token", "read-token"):
            laptop.write(f"deploy/secrets/{name}", head(f"cat deploy/secrets/{name}"))
        fleet = Fleet(head, b, c, laptop)
        try:
            eventually(lambda: fleet.nodes() == ["b", "c", "head"], 200)
        except AssertionError:
            pytest.fail(f"{fleet.samebits('devices')}\n{head.journal()}\n{b.journal()}")

        head.write(f"{SETTINGS}/training.py", WORKLOADS + WAITING)
        head(f"""sed -i 's/"quick"/"training.py"/' {SETTINGS}/samebits.toml""")
        head("systemctl reload samebits-daemon")
        eventually(lambda: "training" in fleet.samebits("schedules --json").stdout)
        yield fleet


def test_a_healthy_fleet_agrees_and_can_be_pinned(fleet):
    report = fleet.json("trigger nightly --wait")
    assert (report["sweep"]["state"], report["findings"]) == ("complete", [])
    assert len({device["peer_group"] for device in report["devices"]}) == 1
    assert fleet.samebits("baseline latest").returncode == 0


def test_only_the_daemons_port_takes_a_token_and_only_over_tls(fleet):
    def refusal(**variables):
        given = " ".join(f"{name}=deploy/secrets/{file}" for name, file in variables.items())
        done = fleet.laptop.run(f"{given} /opt/samebits/bin/samebits trigger nightly {SERVER}")
        assert done.returncode > 1
        return done.stderr

    assert "token" in refusal(SAMEBITS_TLS_CA="tls.crt")
    assert "may only read" in refusal(SAMEBITS_TLS_CA="tls.crt", SAMEBITS_TOKEN_FILE="read-token")
    assert "TLS" in refusal()
    assert fleet.laptop.run("curl --fail http://samebits.example:9447/metrics").returncode == 7


def test_a_flipped_bit_reaches_a_webhook_with_its_runbook(fleet):
    head = fleet.head
    shipped = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("30s", "2s")
    head.write("deploy/prometheus/prometheus.yml", re.sub(r"(?m)^# (alerting:|  )", r"\1", shipped))
    head.write("/srv/webhook.py", WEBHOOK)
    head.write("/srv/route.yml", ROUTE)
    head("""
        touch /srv/alerts
        systemd-run python3 /srv/webhook.py
        systemd-run prometheus-alertmanager --config.file=/srv/route.yml \
            --web.listen-address=127.0.0.1:9093 --cluster.listen-address=
        systemd-run prometheus --config.file=$PWD/deploy/prometheus/prometheus.yml \
            --web.listen-address=127.0.0.1:9090
    """)

    def alerts():
        posts = map(json.loads, head("cat /srv/alerts").splitlines())
        return {each["labels"]["alertname"]: each for post in posts for each in post["alerts"]}

    fleet.b(f"touch {FAULT}")
    try:
        fleet.json("trigger nightly --wait", status=1)
        alert = eventually(lambda: alerts().get("SamebitsSuspectDevice"))
    finally:
        fleet.b(f"rm {FAULT}")
    assert (alert["labels"]["device"], alert["labels"]["severity"]) == ("cpu:b", "critical")
    assert "cpu:b on b gave other bits" in alert["annotations"]["description"]
    page, _, anchor = alert["annotations"]["runbook"].partition("#")
    assert anchor in anchors(ROOT / page)
    fleet.json("trigger nightly --wait")


def test_a_machine_that_is_cut_off_loses_only_its_own_work_and_comes_back(fleet):
    fleet.c(f"touch {HELD}")
    assert fleet.samebits("trigger nightly").returncode == 0
    eventually(lambda: not fleet.c.run("test -e /var/cache/samebits-ray/waiting").returncode)
    fleet.c("ip link set eth0 down")
    try:
        report = fleet.json("trigger nightly --wait", status=3)
        lost = fleet.json("show latest --observations", status=3)["observations"]
        # Its runner must not keep a card for a sweep that has ended.
        runners = "grep -l 'samebits_daemon[.]runner' /proc/[0-9]*/cmdline"
        eventually(lambda: not fleet.c.run(runners).stdout, 200)
    finally:
        fleet.c(f"rm {HELD}; ip link set eth0 up")
    assert (report["sweep"]["state"], report["findings"]) == ("partial", [])
    assert {each["device"] for each in lost if each["status"] != "ok"} == {"cpu:c"}
    assert ADDRESSES["c"] in fleet.c("ip address")
    eventually(lambda: fleet.nodes() == ["b", "c", "head"], 200)
    assert fleet.json("trigger nightly --wait")["sweep"]["state"] == "complete"
