"""Complete PSA courses of simulated men. The expected flags and trends are model-labelled."""

import re

import pandas as pd
import pytest

from tests.backend.programmes.prostate_patients import Scenario, assess_case, build_case, list_flags

ADT = (("Goserelin", 1.02),)
RADIOTHERAPY = (("Salvage radiotherapy", 1.02, 1.15),)
FAST_RISE = "0.4 1.1 3.2 9"
SLOW_RISE = "0.12 0.2 0.31 0.48"

# fmt: off
BASIC_SCENARIOS = {
    "rises from the nadir on ADT": Scenario(f"{FAST_RISE} 3 0.9 0.4 0.8 1.6 3.2", "adt_progression!", (2.9, 3.1), ADT),
    "falls and rises with no treatment recorded": Scenario(
        "0.5 0.25 0.09 0.06 0.05 0.08 0.13 0.2", "unconfirmed_recurrence",
        (4.2, 4.8)),
    "responds to ADT": Scenario(f"{FAST_RISE} 1.2 0.25 0.04 <0.01 <0.01", "", "Responding", ADT),
    "responds to radiotherapy": Scenario(f"{SLOW_RISE} 0.38 0.26 0.13 <0.1", "", "Responding", RADIOTHERAPY),
    "rises under 0.2": Scenario("<0.01 <0.01 0.03 0.05 0.07 0.1 0.13", "early_rise", (2, 7)),
    "stays undetectable": Scenario("<0.01 " * 8, "", "Not rising"),
}

FURTHER_SCENARIOS = {
    "adjuvant radiotherapy, always undetectable": Scenario("<0.1 " * 8, "", "Responding", (("Adjuvant RT", 0.4),)),
    "slow response to radiotherapy, still over 0.2": Scenario(
        "0.3 0.5 0.8 1.2 1.1 0.85 0.6 0.45", "", "Responding", RADIOTHERAPY),
    "PSA bounce during radiotherapy": Scenario(
        f"{SLOW_RISE} 1.1:0.58 1.4:0.4 0.22 0.12", "", "Responding", RADIOTHERAPY),
    "late bounce after radiotherapy": Scenario(
        f"{SLOW_RISE} 0.3 0.15 0.08 0.19 0.09 0.06 0.05", "", "Responding", RADIOTHERAPY),
    "no fall after radiotherapy": Scenario(
        f"{SLOW_RISE} 0.5 0.49 0.52", "inadequate_response", "", RADIOTHERAPY),
    "too early to judge radiotherapy": Scenario(f"{SLOW_RISE} 0.5", "", "", RADIOTHERAPY),
    "rises through radiotherapy": Scenario(
        f"{SLOW_RISE} 0.7 1.1 1.7 2.6", "high_risk_recurrence!", (4, 5.5), RADIOTHERAPY),
    "slow relapse years after radiotherapy": Scenario(
        f"{SLOW_RISE} 0.2 0.08 2:0.05 3:0.09 4:0.16 5:0.27 5.5:0.33 6:0.41", "recurrence", (13, 19), RADIOTHERAPY),
    "one value 0.2 above the nadir after radiotherapy": Scenario(
        f"{SLOW_RISE} 0.2 0.1 0.1 0.1 0.34", "unconfirmed_recurrence", (3, 24), RADIOTHERAPY),
    "early rise after radiotherapy": Scenario(
        f"{SLOW_RISE} 0.15 0.04 0.02 0.04 0.07 0.11", "early_rise", (3, 4.5), RADIOTHERAPY),
    "ADT lowers PSA by less than half": Scenario(f"{FAST_RISE} 1.3:7 6.2", "inadequate_response", "Not rising", ADT),
    "flare, then response to ADT": Scenario(f"{FAST_RISE} 1.06:13 1.3:2.1 0.4", "", "Responding", ADT),
    "confirmed progression on ADT": Scenario(
        f"{FAST_RISE} 1.5 0.6 1.1 2.9 4.8", "adt_progression!", (2.4, 3.4), ADT),
    "slow rise on ADT": Scenario(f"{FAST_RISE} 1.5 0.5 2:0.7 2.5:0.95 3:1.3", "adt_progression", (11, 15), ADT),
    "ultrasensitive noise on ADT": Scenario(f"{FAST_RISE} 0.8 0.05 0.02 0.01 0.02 0.03", "", "Responding", ADT),
    "stable low plateau on ADT": Scenario(f"{FAST_RISE} 1.5 0.62 0.55 0.6 0.52 0.58 0.61", "", "Responding", ADT),
    "plateau at a third of the value before radiotherapy": Scenario(
        "0.5 0.9 1.4 2 1.1 0.7 0.66 0.7 0.68 0.67", "", "Not rising", RADIOTHERAPY),
    "each depot injection is recorded": Scenario(
        f"{FAST_RISE} 1.5 0.3 0.7 1.5", "adt_progression!", (2.2, 3),
        tuple(("Leuprorelin", 1.02 + index / 4) for index in range(4))),
    "regrowth in a pause of intermittent ADT": Scenario(
        f"{FAST_RISE} 0.5 <0.1 <0.1 <0.1 0.3 0.9 2.1", "high_risk_recurrence!", (1.5, 3), (("Degarelix", 1.02, 1.8),)),
    "second cycle of intermittent ADT": Scenario(
        f"{FAST_RISE} 0.5 <0.1 <0.1 0.4 1.5 4 0.6 0.12", "", "Responding",
        (("Degarelix", 1.02, 1.7), ("Degarelix", 2.52))),
    "response to second-line treatment": Scenario(
        f"{FAST_RISE} 1 0.5 1.4 3.5 7 2 0.7", "", "Responding", (*ADT, ("Enzalutamide", 2.27))),
    "second-line treatment fails": Scenario(
        f"{FAST_RISE} 1 0.5 1.4 3.5 7 7.4 7.1", "inadequate_response", "Not rising", (*ADT, ("Abiraterone", 2.27))),
    "radiotherapy after PSA has fallen on ADT": Scenario(
        f"{SLOW_RISE} 0.12 0.11 0.12 0.11", "", "Responding", (("Bicalutamide", 1.02), ("Radiotherapy", 1.3, 1.42))),
    "ADT with no earlier PSA": Scenario("3:4.1 4.3 4.0 4.2", "inadequate_response", "Not rising", (("ADT", 2.7),)),
    "treatment that is not recorded, then relapse": Scenario(
        "0.25 0.8 2.5 8 2 0.6 0.35 0.7 1.4 2.8", "high_risk_recurrence! salvage_window", (2.8, 3.2)),
    "benign plateau under 0.2": Scenario("0.06 0.07 0.06 0.08 0.07 0.06 0.07 0.07", "", "Not rising|Doubles in"),
    "persistent PSA in its first year": Scenario("0.13 0.12 0.13", "persistence", "Not rising"),
    "persistent PSA that stays flat": Scenario("0.13 0.12 0.13 0.14 0.12 0.13", "", "Not rising"),
    "one low value in a plateau": Scenario("0.5:0.3 0.31 0.29 0.3 0.12 0.31 0.3", "recurrence", "Not rising"),
    "one low value in a steady rise": Scenario(
        "0.5:0.15 0.19 0.24 0.3 0.05 0.48 0.6", "high_risk_recurrence! salvage_window", (8, 10)),
    "the latest value is an implausible low": Scenario(
        "0.5:0.2 0.4 0.8 1.6 <0.1", "high_risk_recurrence! salvage_window?", "$"),
    "a mixed-up sample, refuted twice": Scenario("<0.1 <0.1 <0.1 4.2 <0.1 <0.1", "", "Not rising"),
    "change to an ultrasensitive assay": Scenario("<0.1 <0.1 <0.1 0.03 0.02 0.03", "", "Not rising"),
    "change to a standard assay": Scenario("0.02 0.03 0.02 <0.1 <0.1", "", "Not rising"),
    "rise reported in tenths": Scenario(
        "<0.1 <0.1 1:0.1 1.5:0.1 2:0.2 2.5:0.2 3:0.3", "recurrence? high_risk_recurrence!? salvage_window?", (9, 18)),
    "returns after a gap of five years": Scenario(
        "<0.1 <0.1 <0.1 6:1.9", "unconfirmed_recurrence", "$"),
    "first seen years after surgery": Scenario("7:0.6 7.5:0.66 8:0.71 8.5:0.8", "recurrence salvage_window", (36, 52)),
    "slow clearance after surgery": Scenario("0.13:0.6 0.3:0.21 0.5:0.06 0.03 0.02", "", "Not rising"),
    "high grade with a slow recurrence": Scenario(
        "<0.1 1:0.15 2:0.2 2.5:0.22 3:0.24", "high_risk_recurrence! salvage_window?", (12, 48), grade=5),
    "fast rise after a plateau of seven years": Scenario(
        "0.05 0.06 " * 14 + "0.11 0.22", "unconfirmed_recurrence", (2.5, 4.5)),
    "one high value after a plateau of seven years": Scenario(
        "0.05 0.06 " * 14 + "0.25", "unconfirmed_recurrence", "$"),
    "rise that pauses for one test": Scenario(
        "0.02 0.04 0.06 0.09 0.13 0.125", "early_rise", (4, 8)),
}

RISE_ON_ADT = f"{FAST_RISE} 1.5 0.3 0.7 1.5 3.2"
DOSE_TIMES = (1.02, 1.27, 1.52, 1.77, 2.02)
ADT_THEN_RADIOTHERAPY = (*ADT, ("Radiotherapy", 1.3))
IRREGULAR_RECORD_SCENARIOS = {
    "doses with an empty detail": Scenario(
        RISE_ON_ADT, "high_risk_recurrence!", (2.4, 2.8), tuple(("", time) for time in DOSE_TIMES)),
    "numbered doses of an unnamed drug": Scenario(
        RISE_ON_ADT, "high_risk_recurrence!", (2.4, 2.8),
        tuple(zip(("1st injection", "2nd injection", "3rd injection", "Injection 4", "Injection #5"), DOSE_TIMES,
                  strict=True))),
    "doses with free-text details": Scenario(
        RISE_ON_ADT, "adt_progression!", (2.4, 2.8),
        tuple(zip(("Lupron", "given by GP", "late, on holiday", "", "left side"), DOSE_TIMES, strict=True))),
    "doses under brand and generic names": Scenario(
        RISE_ON_ADT, "adt_progression!", (2.4, 2.8),
        tuple(zip(("Lupron", "Lupron 22.5 mg", "leuprolide", "Eligard", "ADT"), DOSE_TIMES, strict=True))),
    "a drug added to ADT is a new treatment": Scenario(
        f"{FAST_RISE} 1.5 4 7 3 1.9", "", "Responding", (*ADT, ("Goserelin", 1.5), ("Goserelin + docetaxel", 1.77))),
    "response with an unhelpful detail": Scenario(
        "<0.1 1:0.4 1.33:0.9 1.75:0.2 2.1:<0.1 2.6:<0.1", "", "Responding", (("see letter from oncology", 1.4),)),
    "rise after radiotherapy is added to ADT": Scenario(
        f"{FAST_RISE} 0.3 1.6", "inadequate_response", "$", ADT_THEN_RADIOTHERAPY),
    "small rise after radiotherapy is added to ADT": Scenario(f"{FAST_RISE} 0.3 0.5", "", "$", ADT_THEN_RADIOTHERAPY),
    "tenfold rise at the first test after radiotherapy": Scenario(
        f"{SLOW_RISE} 6.5", "inadequate_response", "$", RADIOTHERAPY),
    "falling on ADT, above a pretreatment value that is 9 months old": Scenario(
        "0.4 1.1:6 1.2:1.5", "", "Responding", ADT),
    "one low value after progression on ADT": Scenario(f"{RISE_ON_ADT} 7 0.7", "adt_progression!", "$", ADT),
    "one undetectable value after relapse from radiotherapy": Scenario(
        f"{SLOW_RISE} 0.2 0.1 0.4 0.8 1.6 <0.1", "high_risk_recurrence!", "$", RADIOTHERAPY),
    "two undetectable values after relapse from radiotherapy": Scenario(
        f"{SLOW_RISE} 0.2 0.1 0.4 0.8 1.6 <0.1 <0.1", "", "Responding", RADIOTHERAPY),
    "relapse from radiotherapy halves and stays high": Scenario(
        f"{SLOW_RISE} 0.2 0.1 0.5 1 2 4 1.8 1.9", "recurrence", r"Not rising \(since the latest fall", RADIOTHERAPY),
    "flat for a year after radiotherapy, from a high reading": Scenario(
        "0.12 0.2 0.31 0.62 0.5 0.48 0.52 0.49 0.5", "inadequate_response", "Not rising", RADIOTHERAPY),
    "flat for a year after radiotherapy, then one low reading": Scenario(
        "0.12 0.2 0.31 0.57 0.65 0.55 0.56 0.57 0.38", "inadequate_response", "", RADIOTHERAPY),
    "still declining a year after radiotherapy": Scenario(
        "0.3 0.5 0.8 1.2 1.15 1 0.88 0.77 0.68", "", "Responding", RADIOTHERAPY),
    "the latest value lacks its decimal point": Scenario(
        "0.02 0.02 1:0.03 1.5:0.02 2:20", "unconfirmed_recurrence", "$"),
    "values before surgery and in the washout": Scenario(
        "-0.17:14.2 0.04:0.9 0.08:0.18 0.25:<0.1 <0.1", "", "Not rising"),
    "low values after ADT with radiotherapy": Scenario(
        f"{SLOW_RISE} <0.02 <0.02 2:<0.02 2.5:0.03 3:0.02 3.5:0.03", "", "Responding",
        (("Zoladex 10.8 mg", 1.02, 1.52), ("RT bed + nodes", 1.2, 1.32))),
}
# fmt: on
SCENARIOS = BASIC_SCENARIOS | FURTHER_SCENARIOS | IRREGULAR_RECORD_SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_has_expected_flags_and_trend(name):
    scenario = SCENARIOS[name]
    findings, summary = assess_case(build_case(scenario.values, scenario.treatments, scenario.grade))
    optional = {flag.removesuffix("?") for flag in scenario.flags.split() if flag.endswith("?")}
    assert list_flags(findings) - optional == {flag for flag in scenario.flags.split() if not flag.endswith("?")}
    if isinstance(scenario.trend, str):
        assert re.match(scenario.trend, summary.trend_text)
        assert (summary.trend_text == "Responding") == (scenario.trend == "Responding")
    else:
        assert summary.trend_text.startswith("Doubles in")
        assert scenario.trend[0] <= 12 / summary.trend <= scenario.trend[1]
    reasons = [finding.result.reason for finding in findings.values() if finding.result.status == "raised"]
    assert len(set(reasons)) == len(reasons)


@pytest.mark.parametrize(
    ("detail", "expected_flag"),
    [
        ("LHRH agonist", "adt_progression"),
        ("Zoladex 10.8 mg", "adt_progression"),
        ("RT + ADT", "adt_progression"),
        ("Radiotherapy without ADT", "recurrence"),
        ("IMRT, declined hormones", "recurrence"),
        ("", "recurrence"),
    ],
)
def test_the_detail_decides_which_rule_reports_a_rise(detail, expected_flag):
    case = build_case(f"{SLOW_RISE} 0.2 2:0.1 4:0.2 5:0.32 6:0.45 6.5:0.52", [(detail, 1.02)])
    assert list_flags(assess_case(case)[0]) == {expected_flag}


@pytest.mark.parametrize("values", [SLOW_RISE, f"{SLOW_RISE} <0.5"])
def test_a_treated_man_without_a_usable_value_is_never_reported_as_clear(values):
    findings, summary = assess_case(build_case(values, [("Radiotherapy", 1.02)]))
    for name in ("recurrence", "inadequate_response", "early_rise"):
        assert (findings[name].result.status, findings[name].result.is_applicable) == ("not_assessable", True)
    assert summary.trend_text != "Responding"


def test_values_above_the_assay_range_have_no_trend():
    assert assess_case(build_case(">100 >100 >100"))[1].trend_text == ""


@pytest.mark.parametrize(
    ("patient_id", "is_flagged", "trend"),
    [
        ("psa-rises-after-nadir", True, "Doubles in 2.8 months"),
        ("psa-falls-then-rises", True, "Doubles in 4.5 months"),
        ("psa-responds-to-adt", False, "Responding"),
        ("psa-responds-to-radiotherapy", False, "Responding"),
        ("psa-rises-under-0.2", True, "Doubles in"),
        ("psa-stays-undetectable", False, "Not rising"),
    ],
)
def test_reported_cases(shared, patient_id, is_flagged, trend):
    visits, events = (
        pd.read_csv(shared / f"cases/patients/{name}.csv", dtype=str).query(f"patient_id == '{patient_id}'")
        for name in ("visits", "events")
    )
    values = " ".join(visits["years_since_surgery"] + ":" + visits["psa_ng_ml"])
    treatments = zip(events["detail"], events["years_since_surgery"].astype(float), strict=True)
    findings, summary = assess_case(build_case(values, treatments, grade=None))
    assert (bool(list_flags(findings)), summary.trend_text[: len(trend)]) == (is_flagged, trend)


def test_the_model_gets_the_programmes_own_patient_fields():
    assert build_case("0.1", grade=3).history.patient_fields == {"isup_grade": 3}
