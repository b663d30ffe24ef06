import contextlib
import gzip
import sqlite3

import pytest
from fastapi.testclient import TestClient

from harness.service import run_trajecta
from tests.releases.store import RELEASES_DIRECTORY
from tests.support.commands import invoke_trajecta
from trajecta.app.api import create_api
from trajecta.audit.chain import verify_chain
from trajecta.core.errors import TrajectaError
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.demo.clinic import seed_demo_database
from trajecta.fits.jobs import run_fit
from trajecta.fits.schedule import schedule_fits
from trajecta.operations.backup import create_backup, restore_backup
from trajecta.schema import metadata


@pytest.mark.both_databases
@pytest.mark.parametrize("target_kind", ["sqlite", "postgresql"])
def test_a_restored_backup_gives_the_same_export_and_forecasts(
    settings, database, api, postgresql, tmp_path, target_kind
):
    seed_demo_database(database, {"growth": 20}, seed=2)
    run_fit(database, *schedule_fits(database))
    # In new processes from SQLite to PostgreSQL and back, which runs each command on each database.
    run_command = run_trajecta if database.is_sqlite != (target_kind == "sqlite") else invoke_trajecta
    run_command(settings, "backup", tmp_path / "copy")
    url = postgresql.create_database() if target_kind == "postgresql" else None
    target = Settings(data_dir=tmp_path / "restored", database_url=url)
    run_command(target, "restore", tmp_path / "copy")

    restored = open_database(target)
    second = TestClient(create_api(restored), base_url=api.base_url, headers=api.headers)
    for path in ("/exports/observations", "/exports/events", "/patients/SIM-GR-00003/trajectories/height_cm"):
        assert second.get(path).raise_for_status().text == api.get(path).text
    assert second.get(path).json()["forecast"]["source"] == "fit"
    assert second.post("/patients/New/visits", json={"age_years": 8, "height_cm": 126}).status_code == 201
    assert verify_chain(restored).entry > 2
    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0
    restored.close()


@pytest.mark.both_databases
def test_every_value_comes_back_from_a_restore_as_it_was_stored(database, tmp_path):
    def read_all_rows(file):
        with contextlib.closing(sqlite3.connect(file)) as raw:
            return {name: sorted(map(repr, raw.execute(f"SELECT * FROM {name}"))) for name in metadata.tables}

    (tmp_path / "first").write_bytes(gzip.decompress(max(RELEASES_DIRECTORY.glob("*.sqlite.gz")).read_bytes()))
    restore_backup(database, tmp_path / "first")
    create_backup(database, tmp_path / "second")
    first = read_all_rows(tmp_path / "first")
    assert read_all_rows(tmp_path / "second") == first and len(first["observations"]) > 500


def test_nothing_is_ever_overwritten(database, api, tmp_path):
    create_backup(database, tmp_path / "copy")
    with pytest.raises(TrajectaError, match="exists already"):
        create_backup(database, tmp_path / "copy")
    with pytest.raises(TrajectaError, match="not empty"):
        restore_backup(database, tmp_path / "copy")


@pytest.mark.parametrize(
    "damage", [lambda intact: b"patient_id\n", lambda intact: intact[: len(intact) // 2], lambda _: b""]
)
def test_a_damaged_backup_is_refused(database, tmp_path, damage):
    create_backup(database, tmp_path / "copy")
    (tmp_path / "copy").write_bytes(damage((tmp_path / "copy").read_bytes()))
    with pytest.raises(TrajectaError, match="damaged"):
        restore_backup(database, tmp_path / "copy")
