"""Two daemons, two runs or two calls where there could be one."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from samebits import AsyncClient, Client, InvalidRequestError, State, UnavailableError
from samebits_daemon.server.api import sweeps as calls
from samebits_daemon.server.api.submissions import submit_once
from samebits_daemon.server.scheduling.sweep_queue import SweepQueue
from samebits_daemon.store import Store
from tests.faults.accounting import accounted
from tests.faults.daemons import TWO_CONFIGS, Child, Steered, child, ended, free_address
from tests.server.daemon import SAMEBITS, eventually, in_process

PORTS = ("--listen=127.0.0.1:0", "--http=127.0.0.1:0")
MEETING = """
import os, pathlib, time, samebits, torch

@samebits.workload(inputs=lambda: (torch.arange(4.0),))
def meet(x):
    folder = pathlib.Path({folder!r})
    if not torch.are_deterministic_algorithms_enabled():
        (folder / f"here-{{os.getpid()}}").touch()
        while len(list(folder.glob("here-*"))) < 2:
            time.sleep(0.05)
    return x + 1
"""


@pytest.mark.parametrize("database", ["sqlite", "shared sqlite", "postgresql"])
def test_a_second_daemon_on_one_store_is_refused(database, tmp_path, request):
    url = {"sqlite": "", "shared sqlite": f"sqlite:///{tmp_path}/records"}.get(database)
    if url is None:
        with request.getfixturevalue("postgres").empty() as empty:
            url = empty
    second = Child(tmp_path / "elsewhere" if url else tmp_path, url=url)
    with (
        Store(tmp_path / "home", url) as store,
        in_process(store, Steered(store, tmp_path)) as first,
        Client(first.address) as client,
    ):
        sweep = Child(tmp_path).held_sweep(client)
        status, output, errors = second.command("serve", *PORTS)
        assert (status, output, len(errors.splitlines())) == (2, "", 1)
        assert "another daemon is serving the store" in errors
        (tmp_path / "hold").unlink()
        assert ended(client, sweep).coverage.ok == 12


def test_a_daemon_gives_way_to_one_that_took_its_store_in_an_outage(postgres, tmp_path):
    with (
        postgres.empty() as url,
        Store(tmp_path / "first", url) as store,
        Store(tmp_path / "second", url) as other,
    ):
        store.sweeps.begin_serving()
        postgres.stop()
        postgres.start()
        other.sweeps.begin_serving()
        assert not store.sweeps.keep_serving()
        with pytest.raises(UnavailableError, match="another daemon has taken this store over"):
            SweepQueue(None, store, None).submit(None)
        other.sweeps.end_serving()
        assert store.sweeps.keep_serving()


def test_local_runs_work_side_by_side_in_a_new_home(tmp_path):
    (tmp_path / "meeting.py").write_text(MEETING.format(folder=str(tmp_path)))
    options = ["--config=default", "--processes=1", "--device=cpu", "--timeout=500", "--json"]
    place = Child(tmp_path)
    runs = [place.spawn(*SAMEBITS, "run", tmp_path / "meeting.py", *options) for _ in range(2)]
    said = [run.communicate() for run in runs]
    assert [run.returncode for run in runs] == [0, 0], said
    ids = {json.loads(output)["sweep"]["id"] for output, _ in said}
    with Store(place.home) as store:
        assert [len(accounted(store, each)) for each in ids] == [1, 1]


def test_a_request_id_gives_one_sweep_even_across_a_kill(tmp_path):
    with child(tmp_path) as daemon, Client(daemon.address, reconnect_seconds=600) as client:
        daemon.start()
        with ThreadPoolExecutor() as pool:
            parallel_map = pool.map(lambda _: client.start_sweep(request_id="job 7").id, range(8))
            (sweep_id,) = set(parallel_map)
            daemon.end()
            repeat = pool.submit(client.sweep, request_id="job 7")
            daemon.start()
            assert (repeat.result().sweep.id, repeat.result().exit_status()) == (sweep_id, 0)
        for request_id, cause in (("job 7", "belongs to another request"), ("x" * 201, "at most")):
            with pytest.raises(InvalidRequestError, match=cause):
                client.start_sweep(repeats=5, request_id=request_id)
        assert [sweep.id for sweep in client.list_sweeps()] == [sweep_id]
        assert client.start_sweep().id != client.start_sweep().id


def start_blocking(address):
    with Client(address) as client:
        return client.start_sweep()


def start_awaiting(address):
    async def start():
        async with AsyncClient(address) as client:
            return await client.start_sweep()

    return asyncio.run(start())


@pytest.mark.parametrize("start", [start_blocking, start_awaiting])
def test_a_client_repeats_a_submission_whose_answer_was_lost(start, tmp_path, monkeypatch):
    def losing_the_first_answer(*arguments):
        answers.append(submit_once(*arguments))
        if len(answers) == 1:
            raise UnavailableError("the connection broke")
        return answers[-1]

    answers = []
    monkeypatch.setattr(calls, "submit_once", losing_the_first_answer)
    with Store(tmp_path) as store, in_process(store) as daemon:
        assert [start(daemon.address).id] * 2 == [sweep.id for sweep in answers]
        assert len(list(store.sweeps.list_sweeps())) == 1


@pytest.mark.parametrize("start", [start_blocking, start_awaiting])
def test_a_daemon_that_was_never_reached_is_not_waited_for(start, caplog):
    with pytest.raises(UnavailableError, match=r"^cannot reach a daemon"):
        start(free_address())
    assert "trying again" not in caplog.text


@pytest.mark.parametrize(
    ("most", "checks", "words", "frozen"),
    [
        (5, "forward", "at least 6 ", False),
        (11, "forward", "at least 12 ", False),
        (12, ["forward", "variants"], "plan 24 ", True),
    ],
)
def test_too_large_a_sweep_is_rejected_as_soon_as_that_shows(tmp_path, most, checks, words, frozen):
    class Varied(Steered):
        def answer(self, node, task):
            answer = super().answer(node, task)
            for case in getattr(answer, "cases", ()):
                cases.append(case)
                object.__setattr__(case.traits, "variants", ("split",))
            return answer

    cases = []
    with (
        Store(tmp_path) as store,
        in_process(store, Varied(store, tmp_path), limits={"observations": most}) as daemon,
        Client(daemon.address) as client,
    ):
        sweep = client.start_sweep(checks=checks, **TWO_CONFIGS)
        sweep = eventually(lambda: (now := store.sweeps.get_sweep(sweep.id)).state.finished and now)
    assert (sweep.state, bool(cases)) == (State.REJECTED, frozen)
    assert f"{words}observations, and {most} is the most" in sweep.error
