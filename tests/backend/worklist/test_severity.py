"""A finding's severity decides attention, rank, the change feed and what can be acknowledged."""

import csv
import io

import pytest

from tests.support.records import add_visit
from trajecta.programmes.findings import Rule
from trajecta.programmes.registry import DEFINITIONS
from trajecta.programmes.results import report_clear, report_raised

SEVERITY_BY_VALUE = {50: "information", 40: "review", 30: "urgent"}


@pytest.fixture(autouse=True)
def _rules_by_latest_value(monkeypatch):
    """The rule with the lower weight gives the higher severity."""

    def build_rule(name, weight, severities):
        def evaluate_latest(case, _):
            severity = SEVERITY_BY_VALUE[case.history["fev1_pct"].values[-1]]
            return report_raised("Low.", severity=severity) if severity in severities else report_clear("Not low.")

        return Rule(name, name, weight, "", evaluate_latest)

    rules = (build_rule("acute_drop", 9, ["review"]), build_rule("overdue", 1, SEVERITY_BY_VALUE.values()))
    monkeypatch.setitem(vars(DEFINITIONS["cf"]), "ranked_rules", rules)


def test_urgent_ranks_first_and_information_asks_for_no_attention(api):
    for value, severity in SEVERITY_BY_VALUE.items():
        add_visit(api, severity, age_years=20, fev1_pct=value)
    rows = api.get("/worklist").json()["items"]
    assert [row["flags"][0]["severity"] for row in rows] == ["urgent", "review", "information"]
    exported = csv.DictReader(io.StringIO(api.get("/worklist.csv").text))
    assert [row["severity"] for row in exported] == ["urgent", "review", "information"]
    assert [row["patient_id"] for row in api.get("/worklist?show=attention").json()["items"]] == ["urgent", "review"]
    body = {"programme": "cf", "rule": "overdue", "note": "seen"}
    assert api.post("/patients/information/acknowledgements", json=body).status_code == 409


def test_the_feed_reports_a_flag_again_when_it_becomes_urgent(api):
    for age, value in enumerate((50, 40, 40, 30, 30, 40), start=20):
        add_visit(api, age_years=age, fev1_pct=value)
        changes = api.get("/changes").json()["items"]
    assert [change["severity"] for change in changes if change["rule"] == "overdue"] == ["review", "urgent"]
