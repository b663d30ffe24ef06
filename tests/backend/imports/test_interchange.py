"""Imports of files that Synthea and REDCap generated."""

from harness.service import run_trajecta
from tests.support.commands import invoke_trajecta
from tests.support.files import read_export


def test_synthea(api, settings, shared):
    files = [shared / "interchange" / "synthea-csv" / name for name in ("patients.csv", "observations.csv")]
    assert "SSN" in run_trajecta(settings, "import", *files).stdout
    rows = read_export(api)
    assert len({row["patient_id"] for row in rows}) == 59
    assert sorted(row["measure"] for row in rows if row["measure"]) == ["height_cm"] * 582 + ["weight_kg"] * 628
    stored_bytes = b"".join(path.read_bytes() for path in settings.data_dir.rglob("*") if path.is_file())
    assert b"999-75-6624" not in stored_bytes and b"Hills Branch" not in stored_bytes


def test_redcap(api, settings, shared):
    process = invoke_trajecta(settings, "import", "--skip-refused", *(shared / "interchange" / "redcap").glob("*.csv"))
    assert "data.csv, line 8, column height2: 332" in process.stderr
    rows = read_export(api)
    assert [float(row["value"]) for row in rows if row["measure"] == "weight_kg"] == [80, 234, 66, 223, 88, 90]
    heights = [row for row in rows if row["measure"] == "height_cm"]
    assert [(row["patient_id"], row["value"], row["sex"], row["birth_date"]) for row in heights] == [
        ("100", "160.0", "male", "1983-09-23"),
        ("100", "200.0", "male", "1983-09-23"),
        ("220", "156.0", "female", "2011-02-12"),
        ("304", "160.0", "female", "2005-04-02"),
        ("304", "199.0", "female", "2005-04-02"),
    ]
    [height] = api.get("/patients/220/trajectories/height_cm").json()["observations"]
    assert "SDS" in height["doubt"] and not height["fitted"]
