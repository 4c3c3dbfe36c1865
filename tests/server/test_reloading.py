"""What SIGHUP does, on a daemon in this process."""

import pytest

from samebits import Client, InvalidRequestError, PermissionDeniedError
from samebits_daemon.server.reloading import LiveSettings
from samebits_daemon.server.settings import Settings, read_settings
from tests.server.daemon import FREE_PORTS, in_process, series, value

PORTS = "".join(f'{key} = "{address}"\n' for key, address in FREE_PORTS.items())
SCHEDULE = """
[configs.serial]
threads = 1

[[schedules]]
name = "leap"
cron = "0 0 29 2 *"
suites = ["model.py"]
configs = ["serial"]
"""
OLD, NEW = "o" * 16, "n" * 16


@pytest.fixture
def daemon(store):
    with in_process(store) as daemon:
        yield daemon


@pytest.fixture
def reload(daemon, tmp_path):
    def reload(text):
        (tmp_path / "settings.toml").write_text(PORTS + text)
        daemon.settings.reload(lambda: read_settings(tmp_path / "settings.toml"))

    (tmp_path / "model.py").write_text("import samebits\n")
    return reload


def test_a_good_file_takes_effect_and_a_bad_one_changes_nothing(daemon, reload, caplog):
    def state():
        text = daemon.scrape()
        names = [labels["schedule"] for labels, _ in series(text, "schedule_info")]
        assert names == [schedule.name for schedule in client.list_schedules()]
        return names, value(text, "settings_reload_successful")

    with Client(daemon.address) as client:
        assert state() == ([], 1)
        reload(SCHEDULE)
        assert state() == (["leap"], 1)
        reload(SCHEDULE.replace("29", "32"))
        assert state() == (["leap"], 0)
        assert "the old settings stay: " in caplog.text
        assert "schedules[0].cron" in caplog.text
        assert client.start_sweep("model", configs="serial").request.configs == ("serial",)
        reload("")
        assert state() == ([], 1)
        with pytest.raises(InvalidRequestError, match="unknown suite"):
            client.start_sweep("model")


def test_what_needs_a_restart_is_named_and_the_rest_applies(daemon, reload, caplog):
    reload('[ray]\naddress = "a:1"\n[store]\nurl = "postgresql://u:hunter2@h/d"\nkeep_days = 1')
    assert "these changes need a restart: ray.address, store.url\n" in caplog.text
    assert "hunter2" not in caplog.text
    now = daemon.settings()
    assert (now.ray.address, now.store.url, now.store.keep_days) == ("", "", 1)


def test_tokens_are_replaced(daemon, reload, tmp_path):
    def admitted(token):
        with Client(daemon.address, token=token) as client:
            try:
                return client.list_schedules() == []
            except PermissionDeniedError:
                return False

    for written, in_force in ((OLD, OLD), (NEW, NEW), ("short", NEW)):
        (tmp_path / "token").write_text(written)
        reload('[security]\noperator_token_file = "token"')
        assert list(filter(admitted, (OLD, NEW))) == [in_force]
    reload("")
    assert list(filter(admitted, (OLD, NEW))) == [NEW]


def test_a_reload_cannot_unguard_a_port_that_only_a_restart_moves(caplog):
    public = Settings(listen="0.0.0.0:7447", security={"insecure": True})
    secured = []
    live = LiveSettings(public, secured.append)
    live.reload(Settings)
    assert (live(), secured) == (public, [])
    assert "0.0.0.0:7447 is not a loopback address" in caplog.text
