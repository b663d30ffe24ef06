"""Install the built wheel, and the newest commit by its git URL, outside the checkout."""

import csv
import re
import shutil
import subprocess
import sysconfig
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import httpx
import pytest

from harness import service
from trajecta.core.settings import Settings

ROOT = Path(__file__).parents[1]
UV = ROOT / ".tools" / "bin" / "uv"
PACKAGES = [*ROOT.glob("*/trajecta*/__init__.py")]
TASKS = {"fev1-transplant": "fev1_pct", "height-berkeley": "height_cm", "psa-regrowth": "psa_ng_ml"}


def build_wheel(source_directory, output_directory):
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", output_directory, source_directory], check=True)
    return next(output_directory.glob("*.whl"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(ROOT, tmp_path_factory.mktemp("wheel"))


def test_wheel_contains_exactly_the_four_packages(wheel):
    expected = {
        str(path.relative_to(package.parents[1]))
        for package in PACKAGES
        for path in package.parent.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert len(PACKAGES) == 4
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def copy_bytecode(source_directory, target_directory):
    """Avoid compiling the libraries again. Python ignores bytecode whose source file is missing or differs."""
    for cache_directory in source_directory.rglob("__pycache__/"):
        target = target_directory / cache_directory.relative_to(source_directory)
        if target.parent.is_dir():
            shutil.copytree(cache_directory, target, dirs_exist_ok=True)


def install_package(package, directory):
    """Install `package` into a new virtual environment in `directory`, and return the path of its command."""
    subprocess.run([UV, "venv", "--quiet", "--python", ROOT / ".tools" / "bin" / "python", directory], check=True)
    constraints = ("--constraint", ROOT / "constraints.txt")
    subprocess.run([UV, "pip", "install", "--quiet", "--python", directory, *constraints, package], check=True)
    copy_bytecode(Path(sysconfig.get_path("purelib")), next(directory.glob("lib/*/site-packages")))
    return directory / "bin" / "trajecta"


@pytest.fixture(scope="module")
def command(wheel, tmp_path_factory):
    return install_package(wheel, tmp_path_factory.mktemp("installed"))


@pytest.fixture
def installed_settings(tmp_path, monkeypatch):
    """Change to a directory outside the checkout, and return settings for it."""
    monkeypatch.chdir(tmp_path)
    return Settings(data_dir=tmp_path / "data", fit_quiet_seconds=3600)


def run_forecast(command, settings, *arguments):
    """Return the forecast's rows, asserting that it used a fit rather than the default prior."""
    result = service.run_trajecta(settings, "forecast", *arguments, "--out", "out.csv", executable=command)
    assert "default estimates" not in result.stderr
    with Path("out.csv").open() as file:
        return list(csv.DictReader(file))


def test_installed_command_forecasts_a_simulated_cohort(command, installed_settings):
    service.run_trajecta(installed_settings, "simulate", "--patients", 30, executable=command)
    for measure in TASKS.values():
        rows = run_forecast(
            command, installed_settings, "simulated/visits.csv", "simulated/events.csv", "--measure", measure
        )
        assert len({row["patient_id"] for row in rows if row["q025"] and row["q975"]}) >= 25


def test_installed_command_forecasts_the_real_cohorts(command, installed_settings, shared):
    for task, measure in TASKS.items():
        history, targets = (shared / "validation" / task / name for name in ("history.csv", "targets.csv"))
        rows = run_forecast(command, installed_settings, history, "--measure", measure, "--at", targets)
        assert len(rows) == len(targets.read_text().splitlines()) - 1
        assert all(float(row["q025"]) <= float(row["q50"]) <= float(row["q975"]) for row in rows)


def test_installed_command_serves_the_demo(command, installed_settings):
    with (
        service.run_server(installed_settings, "demo", executable=command) as server,
        httpx.Client(base_url=server.url, timeout=60) as browser,
    ):
        name, password = re.findall(r"(?:Name|Password): +(\S+)", server.log.read_text())
        browser.post("/api/v1/sign-in", json={"name": name, "password": password}).raise_for_status()
        assets = re.findall(r'(?:src|href)="(/[^"]+)"', browser.get("/").text)
        assert len(assets) > 5
        assert all(browser.get(asset).is_success for asset in assets)
        trajectory = browser.get("/api/v1/patients/SIM-CF-00001/trajectories/fev1_pct").json()
        assert trajectory["forecast"]["source"] == "prior"


def read_wheel_contents(distribution):
    """Return the files that came from the wheel, by path: the packages, the requirements and the entry points."""
    return {
        str(file): file.read_binary()
        for file in distribution.files
        if file.name in ("METADATA", "entry_points.txt") or file.parts[0] in {path.parent.name for path in PACKAGES}
    }


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This copy of the source is not a git repository.")
def test_git_url_installs_the_same_files_as_the_wheel_of_its_commit(installed_settings, tmp_path):
    """The other tests run those files, so this installation only has to start."""
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    with zipfile.ZipFile(build_wheel(tmp_path / "clone", tmp_path / "wheel")) as archive:
        archive.extractall(tmp_path / "expected")
    command = install_package(f"git+{ROOT.as_uri()}", tmp_path / "installed")
    expected, installed = (
        read_wheel_contents(next(distributions(name="trajecta", path=[str(directory)])))
        for directory in (tmp_path / "expected", *tmp_path.glob("installed/lib/*/site-packages"))
    )
    assert len(expected) > 500
    assert installed.keys() == expected.keys()
    assert [path for path in expected if installed[path] != expected[path]] == []
    service.run_trajecta(installed_settings, "simulate", "--patients", 3, executable=command)
    assert "SIM-CF-00001" in Path("simulated/visits.csv").read_text()
