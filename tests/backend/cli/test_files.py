import errno
import shutil

import pytest

from harness.service import build_environment
from tests.support.patients import add_cf
from trajecta.cli import files


@pytest.fixture(autouse=True)
def configure_command(api, settings, monkeypatch):
    add_cf(api, "P1", [90])
    for name, value in build_environment(settings).items():
        monkeypatch.setenv(name, value)


def raise_disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_export_that_fails_after_some_rows_writes_nothing(monkeypatch, capfd):
    def export_then_fail(*arguments, export_csv=files.export_csv):
        yield from export_csv(*arguments)
        raise_disk_full()

    monkeypatch.setattr(files, "export_csv", export_then_fail)
    with pytest.raises(OSError, match="No space"):
        files.export([], standalone_mode=False)
    assert capfd.readouterr().out == ""


def test_export_that_fills_the_output_disk_removes_only_its_own_rows(monkeypatch, tmp_path):
    def copy_then_fail(source, output):
        output.write(source.read())
        raise_disk_full()

    path = tmp_path / "export.csv"
    with path.open("a") as output:
        monkeypatch.setattr("sys.stdout", output)
        files.export([], standalone_mode=False)
        expected = path.read_text()
        monkeypatch.setattr(shutil, "copyfileobj", copy_then_fail)
        with pytest.raises(OSError, match="No space"):
            files.export([], standalone_mode=False)
    assert "P1," in expected
    assert path.read_text() == expected
