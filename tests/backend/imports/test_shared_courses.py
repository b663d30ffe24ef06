"""Flags of the simulated CF and growth patients in the shared data directory, after an import."""

from tests.backend.programmes.api_helpers import assert_success, get_trajectory
from tests.support.files import import_file

EXPECTED_FLAGS = {
    "cf-steady-decline": {"sustained_decline"},
    "cf-fast-decline": {"sustained_decline"},
    "cf-stable": set(),
    "cf-high-before-modulator": set(),
    "cf-drop-after-switch": {"acute_drop"},
    "cf-toddler-falters": {"faltering"},
    "growth-catches-down": set(),
    "growth-falters": {"faltering"},
    "growth-stalls-on-treatment": {"treatment_failure"},
    "growth-below-target": {"below_target"},
    "growth-early-puberty": {"early_puberty"},
}
CONDITIONS = {"growth-adrenal-hyperplasia": "adrenal hyperplasia", "growth-syndrome": "Down syndrome"}


def test_imported_courses_have_their_expected_flags_and_adult_heights(api, shared):
    for name in ("visits.csv", "events.csv"):
        import_file(api, (shared / "cases" / "patients" / name).read_bytes(), name)
    rows = {row["patient_id"]: row for row in assert_success(api.get("/worklist"))["items"]}
    flags = {patient_id: {flag["rule"] for flag in rows[patient_id]["flags"]} for patient_id in EXPECTED_FLAGS}
    assert flags == EXPECTED_FLAGS
    assert rows["cf-toddler-falters"]["programme"] == "cf"
    points = get_trajectory(api, "height_cm", "cf-toddler-falters")["forecast"]["points"]
    assert min(point["q025"] for point in points) >= 75
    for patient_id, condition in CONDITIONS.items():
        body = get_trajectory(api, "height_cm", patient_id)
        assert body["forecast"]["estimates"] == {}
        assert any(condition in caveat for caveat in body["caveats"])
