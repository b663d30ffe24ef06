"""Simulated clinics of a given size, built once and copied for each measurement.

python -m benchmarks.clinic VISITS    prints the data directory
"""

import contextlib
import hashlib
import inspect
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

import trajecta_migrations
from trajecta.core.settings import Settings
from trajecta.db.database import open_database
from trajecta.demo.clinic import seed_demo_database
from trajecta.programmes.registry import DEFINITIONS
from trajecta_models.inference.conda import get_cache_directory

SEED = 2027
# With the simulators' visits for each patient, these give about 49,000 patients for 1,000,000 visits.
PATIENTS_PER_VISIT = {"cf": 0.03, "growth": 0.0095, "prostate": 0.0095}


def build_clinic(visits: int) -> Path:
    migrations = sorted(Path(inspect.getfile(trajecta_migrations)).parent.glob("versions/*.py"))
    schema = hashlib.sha256(b"".join(file.read_bytes() for file in migrations)).hexdigest()[:8]
    directory = get_cache_directory() / "benchmarks" / f"clinic-{visits}-{schema}"
    with FileLock(f"{directory}.lock"):
        database = open_database(Settings(data_dir=directory, database_url=None))
        seed_demo_database(
            database, {name: max(round(visits * PATIENTS_PER_VISIT[name]), 1) for name in DEFINITIONS}, SEED
        )
        database.close()
    return directory


@contextlib.contextmanager
def copy_clinic(visits: int) -> Iterator[Settings]:
    """Yield settings for a temporary copy. It has no fits, so a server on it starts them."""
    with tempfile.TemporaryDirectory() as scratch:
        directory = shutil.copytree(build_clinic(visits), Path(scratch) / "data")
        yield Settings(data_dir=directory, fit_paper_model=False, backtest_by_itself=False)


if __name__ == "__main__":
    print(build_clinic(int(sys.argv[1].replace(",", ""))))
