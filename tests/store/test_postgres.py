"""What only a database server can do: be shared between machines, refuse, and go away."""

import pytest

from samebits import InvalidRequestError, State, UnavailableError
from samebits_daemon.store import Store
from tests.store.examples import PLAN, sweep
from tests.store.postgres import PASSWORD


@pytest.fixture
def url(postgres):
    with postgres.empty() as empty:
        yield empty


def test_another_machine_leaves_a_running_sweep_alone(url, tmp_path):
    with Store(tmp_path / "there", url) as other:
        with Store(tmp_path / "here", url) as owner:
            owner.sweeps.create_sweep(sweep(), PLAN)
            assert other.sweeps.claim_abandoned() == []
        assert other.sweeps.claim_abandoned() == [sweep()]
    assert not list(tmp_path.rglob("*.sqlite"))


def test_the_store_outlives_a_restart_of_its_server(postgres, url, tmp_path):
    with Store(tmp_path / "here", url) as owner, Store(tmp_path / "there", url) as other:
        owner.sweeps.create_sweep(sweep(), PLAN)
        postgres.stop()
        try:
            with pytest.raises(UnavailableError, match="cannot use the store postgresql") as away:
                owner.sweeps.get_sweep("s1")
        finally:
            postgres.start()
        assert PASSWORD not in str(away.value)
        assert owner.sweeps.claim_abandoned() == other.sweeps.claim_abandoned() == []
        owner.sweeps.save_sweep(sweep(state=State.COMPLETE))
        assert other.sweeps.get_sweep("s1").state is State.COMPLETE


def test_a_refusal_is_named_and_the_password_is_not(postgres, url, tmp_path):
    for bad, cause in (
        (url.replace(PASSWORD, "wrong-word"), "password authentication failed"),
        (postgres.url("absent"), 'database "absent" does not exist'),
    ):
        with pytest.raises(UnavailableError, match=cause) as refused:
            Store(tmp_path, bad)
        assert "-word" not in str(refused.value)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("mysql://me:hidden@127.0.0.1/db", "cannot be kept in 'mysql'"),
        ("hidden", "cannot be read"),
        ("postgresql://me:hidden@127.0.0.1:port/db", "cannot be read"),
        ("postgresql://me:a@hidden@127.0.0.1/db", "%40"),
        ("sqlite://", "names no file"),
    ],
)
def test_a_bad_url_is_refused_unquoted(tmp_path, bad, cause):
    with pytest.raises(InvalidRequestError, match=cause) as refused:
        Store(tmp_path, bad)
    assert "hidden" not in str(refused.value)
