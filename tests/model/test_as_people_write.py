"""Input as people write it gives what its clean form gives, from the file to the listing."""

import shutil

import pytest
import torch

from samebits import Client, InvalidRequestError, SweepRequest
from samebits_daemon.dispatch.local_fleet import LocalFleet
from samebits_daemon.report.words import printable
from samebits_daemon.store import Store
from samebits_daemon.suites.loading import load_suite
from samebits_daemon.sweep.planning.requests import make_plan
from samebits_daemon.sweep.planning.sources import read_suite
from tests.server.daemon import in_process
from tests.sweeping import sweep

FILES = {
    "modèle.py": """import os, torch, samebits
from parts.noise import noise

@samebits.workload(inputs=lambda: (torch.randn(8),))
def unsteady(x):
    return x + noise()
""",
    "parts/noise.py": "import os, torch\nnoise = lambda: torch.tensor(list(os.urandom(8)))\n",
}


def saved(folder, encode=str.encode):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode(text))
    return folder / "modèle.py"


def on_windows(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """The home of the second, and the sweeps of the clean form and of the other."""
    root = tmp_path_factory.mktemp("forms")
    clean = {"configs": ("deterministic=true,threads=1",), "dtypes": ("float16",)}
    first = sweep(root / "home", saved(root / "clean"), checks=("forward",), processes=1, **clean)

    def without_the_folder(tensors):
        """Like a node on another machine, its runners have only what the plan carries."""
        shutil.rmtree(file.parent)
        return LocalFleet(tensors)

    home, file = root / "mon état 100%?", saved(root / "mes données", on_windows)
    other = {"configs": ("threads = 1, deterministic=ON",), "dtypes": ("half", "torch.float16")}
    second = sweep(home, file, fleet=without_the_folder, checks=("Forward",), processes=1, **other)
    return home, first, second


def test_the_same_findings_from_the_same_frozen_inputs(swept):
    _, *both = swept
    first, second = (
        ([(f.kind, f.id) for f in each.findings()], [o.inputs_digest for o in each.observations()])
        for each in both
    )
    assert first == second
    assert "nondeterministic" in dict(first[0])


def test_saving_a_file_on_windows_does_not_freeze_it_again(tmp_path):
    assert read_suite(saved(tmp_path)).digest == read_suite(saved(tmp_path, on_windows)).digest


@pytest.fixture(scope="module")
def client(swept):
    with Store(swept[0]) as store, in_process(store) as daemon, Client(daemon.address) as client:
        yield client


@pytest.mark.parametrize(
    "filters",
    [
        {"configs": "threads=1,deterministic=True"},
        {"dtypes": ["fp16"]},
        {"dtypes": torch.float16},
        {"devices": "CPU"},
        {"match": "unst*"},
    ],
)
def test_a_filter_is_spelt_as_a_request_is(client, filters):
    for listing in (client.list_findings, client.list_observations):
        assert list(listing("latest", **filters)) == list(listing("latest")) != []
        assert list(listing("latest", dtypes="float64")) == []


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"configs": "determinstic=true,threads=1"}, "mean 'deterministic=true,threads=1'"),
        ({"configs": "strict"}, "unknown config 'strict'"),
        ({"devices": "cpuu"}, "no device matches 'cpuu'.* mean 'cpu'"),
        ({"dtypes": "hlaf"}, "unknown dtype 'hlaf': did you mean 'float16'"),
        ({"match": "unstedy"}, "unknown workload 'unstedy': did you mean 'unsteady'"),
        ({"checks": "foward"}, "did you mean 'forward'"),
    ],
)
def test_a_slip_in_a_filter_is_never_an_empty_list(client, filters, message):
    for listing in (client.list_findings, client.list_observations):
        with pytest.raises(InvalidRequestError, match=message):
            list(listing("latest", **filters))


@pytest.mark.parametrize("name", ["modele.py", "modèle"])
def test_a_slip_in_a_files_name_gets_the_nearest_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(saved(tmp_path).parent)
    with pytest.raises(InvalidRequestError, match=r"id you mean 'modèle\.py'"):
        make_plan(SweepRequest(suites=(name,)), None)


def test_a_syntax_error_in_a_neighbour_names_its_file_and_line(tmp_path):
    file = saved(tmp_path, on_windows)
    (tmp_path / "parts/noise.py").write_bytes(on_windows("import os\nnoise = 1 +\n"))
    with pytest.raises(InvalidRequestError, match=r"noise\.py, line 2: .*, in 'noise = 1 \+'"):
        read_suite(file)


@pytest.mark.parametrize("name", ["نیم\u200cخط", "👩\u200d🔬", "a\xa0b", "שלום\u200f", "🫩"])
def test_invisible_characters_of_ordinary_text_stay_in_a_name(tmp_path, name):
    file = tmp_path / f"{name}.py"
    file.write_text(f"import samebits\nsamebits.workload(inputs=tuple, name={name!r})(abs)")
    assert list(load_suite(read_suite(file))) == [name]
    assert printable(name) == name


@pytest.mark.parametrize("name", ["a\nb", "a\x1b[2J", "a\u202eb", "a\u2028b", "a\u2066b"])
def test_a_name_that_could_redraw_the_screen_is_refused(tmp_path, name):
    file = tmp_path / "mine.py"
    file.write_text(f"import samebits\nsamebits.workload(inputs=tuple, name={name!r})(abs)")
    with pytest.raises(InvalidRequestError, match="must be printable"):
        load_suite(read_suite(file))
    assert printable(name).isascii()


def test_an_accent_in_two_characters_names_the_same_suite(tmp_path):
    suites = {"modèle": read_suite(saved(tmp_path))}
    plan = make_plan(SweepRequest(suites=("mode\u0300le",)), None, suites=suites)
    assert plan.request.suites == ("modèle",)
