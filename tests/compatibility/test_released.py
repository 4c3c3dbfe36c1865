"""What was released goes on working: stores of every format, and the gRPC API."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from samebits import Kind
from samebits_daemon.store import Store, schema
from samebits_daemon.store.db.backends import backend_for
from samebits_daemon.sweep.baseline.service import diff_sweeps
from tests.compatibility.formats import FOLDER, contents
from tests.store.postgres import running_postgres
from tests.sweeping import sweep

ARCHIVES = sorted(FOLDER.glob("store-*.zip"))
MIGRATIONS = Path(schema.__file__).with_name("migrations")


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def home(request, tmp_path):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def cut_to(then, now):
    """What is read now, without the fields that records have gained since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: cut_to(then[key], now[key]) for key in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(cut_to, then, now))
    return now


def assert_whole(store):
    then = json.loads((store.home / "contents.json").read_text())
    assert cut_to(then, contents(store)) == then


def test_every_format_has_its_store():
    versions = {path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py")}
    assert {path.stem.removeprefix("store-") for path in ARCHIVES} == versions


def test_a_released_store_opens_whole(home):
    with Store(home) as store:
        assert_whole(store)
        later, earlier, *_ = store.sweeps.list_sweeps()
        changed = diff_sweeps(store, earlier.id, later.id).changed
        assert {each.id for each in changed} == {
            each.id for each in store.baselines.get_diff(later.id).changed
        }
        assert {each.kind for each in changed} == {Kind.DRIFT}


def test_its_frozen_cases_still_run(home):
    swept = sweep(home, cases_from="latest", configs=("default",), processes=1, match=("wave",))
    assert {each.status for each in swept.observations()} == {"ok"}
    assert swept.alarms() == []


def test_a_finding_with_no_verdict_is_undecided_wherever_it_is_stored(home):
    with Store(home) as store:
        later = next(store.sweeps.list_sweeps()).id
        as_reported = [each.finding for each in store.reported_findings.list_reported("nightly")]
        for found in (
            store.get_report(later).findings,
            store.baselines.get_diff(later).changed,
            as_reported,
        ):
            said = ["no accuracy verdict" in each.message for each in found]
            assert [each.undecided for each in found] == said
            assert set(said) == {True, False}


def test_a_baseline_that_holds_no_state_is_compared_on_what_both_have(tmp_path, monkeypatch):
    """Format 1 made it, by `samebits run mine.py --config default --processes 1` on node lab."""
    with zipfile.ZipFile(FOLDER / "baseline-0001.zip") as archive:
        archive.extractall(tmp_path)
    with Store(tmp_path) as store:
        (baseline,) = store.sweeps.list_sweeps()
    monkeypatch.setenv("NODE_NAME", "lab")

    def again():
        options = {"baseline": baseline.id, "configs": ("default",), "processes": 1}
        swept = sweep(tmp_path, tmp_path / "mine.py", **options)
        with Store(tmp_path) as store:
            assert store.baselines.get_diff(swept.report.sweep.id).compared == baseline.coverage.ok
        return swept

    assert again().findings() == []
    monkeypatch.setenv("FAULTY", "1")
    drifted = again().findings(kind="drift", check="forward", severity="error")
    assert len(drifted) == baseline.coverage.workloads
    assert all(" in output" in each.message for each in drifted)


def test_the_same_rows_open_whole_in_postgresql(home):
    source = sa.create_engine(f"sqlite:///{home}/store.sqlite")
    (tables := sa.MetaData()).reflect(source)
    with running_postgres() as server, server.empty() as url:
        target = backend_for(home, url).engine
        with source.connect() as old, target.begin() as new:
            config = Config(attributes={"connection": new})
            config.set_main_option("script_location", str(MIGRATIONS))
            command.upgrade(config, old.scalar(sa.text("SELECT * FROM alembic_version")))
            for table in tables.sorted_tables:
                if table.name != "alembic_version":
                    new.execute(table.insert(), old.execute(table.select()).mappings().all())
        source.dispose(), target.dispose()
        with Store(home, url) as store:
            assert_whole(store)


def test_the_api_is_held_against_its_released_image(tmp_path):
    root = FOLDER.parents[1]

    def breaking(folder):
        buf = [Path(sys.executable).with_name("buf"), "breaking", "--against"]
        return subprocess.run(
            [*buf, root / "proto/released.binpb"], cwd=folder, capture_output=True
        )

    assert (kept := breaking(root)).returncode == 0, kept.stdout
    shutil.copy(root / "buf.yaml", tmp_path)
    records = shutil.copytree(root / "proto", tmp_path / "proto") / "samebits/v1/records.proto"
    records.write_text(records.read_text().replace("string workload = 5;", ""))
    assert b'"workload" on message "Finding" was deleted' in breaking(tmp_path).stdout
