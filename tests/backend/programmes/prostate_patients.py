"""Simulated men after prostatectomy, each with model-labelled expected flags and trend."""

from typing import NamedTuple

from tests.backend.programmes.patients import build_patient_case, forecast_next_year
from trajecta.programmes.findings import Finding, merge_duplicate_findings
from trajecta.programmes.prostate.rules import RULES
from trajecta.programmes.prostate.summary import summarize_prostate


class Scenario(NamedTuple):
    values: str  # quarterly from 3 months after surgery; "2.5:0.3" sets the time, and quarters continue from it
    flags: str  # the flagged rules, with "!" if urgent and "?" if optional
    trend: str | tuple[float, float]  # how the worklist's trend starts, or the range of the doubling time in months
    treatments: tuple = ()  # (detail, start) or (detail, start, stop), in years since surgery
    grade: int | None = 2


def build_case(values, treatments=(), grade=2):
    visits, time = [], 0.0
    for token in values.split():
        stated_time, _, value = token.rpartition(":")
        time = float(stated_time) if stated_time else time + 0.25
        visits.append({"years_since_surgery": time, "psa_ng_ml": value})
    fields = ("detail", "years_since_surgery", "stop_years_since_surgery")
    events = [{"kind": "salvage_therapy"} | dict(zip(fields, treatment, strict=False)) for treatment in treatments]
    return build_patient_case("prostate", visits, events, isup_grade=grade)


def assess_case(case):
    """Return the findings by rule name, and the worklist summary, under the prior."""
    forecasts = forecast_next_year(case)
    findings = merge_duplicate_findings([Finding(rule, rule.evaluate(case, forecasts)) for rule in RULES])
    return {finding.rule.name: finding for finding in findings}, summarize_prostate(case, forecasts)


def list_flags(findings):
    return {name + "!" * (finding.severity == "urgent") for name, finding in findings.items() if finding.is_flagged}
