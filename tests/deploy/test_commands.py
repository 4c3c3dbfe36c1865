"""The commands that the deployments start, with their own settings and secrets."""

import pytest

from tests.deploy.machines import DEPLOYMENTS
from tests.deploy.rehearsal import rehearse
from tests.deploy.shipped import make_secrets, output, tool


@pytest.mark.parametrize("deployment", ["compose", "systemd"])
def test_the_daemon_accepts_its_options_settings_and_secrets(tmp_path, deployment):
    daemon = DEPLOYMENTS[deployment](tmp_path, make_secrets(tmp_path / "secrets"))["daemon"]
    assert "nightly fires next" in output(*daemon.command, "--check", env=daemon.environment)


@pytest.mark.slow
def test_kubernetes_commands_join_two_nodes_and_contact_nothing_else():
    tool("kubectl"), tool("openssl")
    happened = rehearse("kubernetes", sweep=False)  # a sweep would double the cost
    assert "Ray is ready (nodes: 2)" in happened["log"]
    assert 'schedule="nightly"' in happened["metrics"][0]
    assert "this token may only read" in happened["reader"]
    assert happened["statuses"]["daemon"] == 0
    assert "127.0.0.1" in str(happened["addresses"])
    own = {"127.0.0.1", "::ffff:127.0.0.1", "::1", "0.0.0.0", "::"}
    assert set(happened["addresses"]) <= own
