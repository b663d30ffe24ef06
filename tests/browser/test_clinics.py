"""Each clinic, from signing in to a corrected value and a changed forecast."""

import re

import pytest
from playwright.sync_api import expect

from harness.browser import click_control, fill_fields, get_trace_values, navigate_to, select_option, wait_for_render
from tests.support.patients import add_cf, add_child, add_man, format_days_ago
from trajecta_dashboard.formatting import format_date


def correct_value(page, value, new_value, reason):
    page.get_by_role("link", name=re.compile(rf"^Change \w+ {value} of")).first.click()
    wait_for_render(page).locator("input[name=value]").fill(new_value)
    click_control(fill_fields(page, {"Reason": reason}), "Save correction")


def find_rows(page, label):
    return page.get_by_role("group", name=label, exact=True).locator("tbody tr, .ag-row")


def filter_worklist(page, ids):
    click_control(fill_fields(page, {"Today's list": ids}), "Apply")
    return find_rows(page, "Worklist")


@pytest.fixture
def clinician_page(use_shared_page):
    yield from use_shared_page("clinician")


def test_cf_clinic(clinician_page, api, assert_accessible):
    add_cf(api, "cf-fell", (90, 88, 80, 80))
    add_cf(api, "cf-held", (90, 88, 80, 81))
    page = navigate_to(clinician_page, "/worklists/cf")
    rows = filter_worklist(page, "cf-held\ncf-fell\ncf-nobody")
    expect(rows).to_contain_text([re.compile("cf-fell.*Acute drop.*baseline of 89"), re.compile("cf-held.*No flag")])
    expect(page.locator(".note.warn")).to_contain_text("No patient on record matches line 3")

    assert_accessible(page)
    page.get_by_role("link", name="Acute drop").click()
    wait_for_render(page)
    click_control(fill_fields(page, {"Note": "Antibiotics started"}), "Acknowledge")
    expect(rows).to_have_count(2)
    expect(rows.filter(has_text="cf-fell")).to_contain_text("Acute drop (acknowledged)")

    click_control(page, "cf-fell")
    expect(page.locator(".flag.seen")).to_contain_text(re.compile("Acknowledged by clinician.*Antibiotics started"))
    expect(page.locator(".footnotes")).to_contain_text(
        re.compile("default estimates.*Bands are for the next measurement")
    )
    before, summary = get_trace_values(page, "Forecast"), page.locator(".summary").inner_text()
    correct_value(page, 80, "93", "Read from the wrong line")
    assert get_trace_values(page, "Measured") == [90, 88, 80, 93]
    assert get_trace_values(page, "Forecast")[-1] > before[-1]
    expect(page.locator(".summary")).not_to_have_text(summary, use_inner_text=True)
    expect(page.locator(".flag")).to_have_count(0)
    expect(find_rows(page, "FEV1 forecast").last).to_contain_text(f"{get_trace_values(page, 'Forecast')[-1]:.1f}")

    click_control(page, "Add treatment or event")
    click_control(
        fill_fields(page, {"Kind": "Modulator", "Drug": "ivacaftor", "Date or start": format_days_ago(60)}), "Save"
    )
    expect(page.locator("main .js-plotly-plot")).to_contain_text("ivacaftor")
    click_control(page, "Add treatment or event")
    click_control(fill_fields(page, {"Kind": "Discharge", "Date or start": format_days_ago(1)}), "Save")
    expect(page.locator(".summary")).to_contain_text("Follow-up has ended")
    assert get_trace_values(page, "Forecast") == []

    click_control(page, "Record")
    page.get_by_role("link", name="Change Discharge").click()
    click_control(fill_fields(wait_for_render(page), {"Reason": "Wrong patient"}), "Withdraw")
    assert get_trace_values(click_control(page, "FEV1"), "Forecast")


def test_growth_clinic(clinician_page, api, assert_accessible):
    add_child(api, "short-boy")
    page = navigate_to(clinician_page, "/worklists/growth")
    expect(filter_worklist(page, "short-boy")).to_contain_text([re.compile("Short.*115.* cm.*−2.30 SDS")])
    click_control(page, "short-boy")
    expect(page.locator(".headlines")).to_contain_text(
        re.compile(r"Height SDS−2.30.*CDC.*Mid-parental height161.5 cmTarget range 153.0 to 170.0")
    )
    before = get_trace_values(page, "Forecast")

    click_control(page, "Add visit")
    click_control(fill_fields(page, {"Height": "1.16"}), "Save visit")
    expect(page.locator(".form-error")).to_contain_text(re.compile(r"Height \(cm\): .*metres, it is 116 cm"))
    expect(page.get_by_label("Height")).to_be_focused()
    click_control(fill_fields(page, {"Height": "111,5"}), "Save visit")
    expect(page.locator(".note.warn")).to_contain_text("3.5 cm less than the height before")

    click_control(page, "Review it")
    click_control(fill_fields(page, {"Height": "117", "Reason": "Measured again"}), "Save correction")
    expect(page.locator(".note.warn")).to_have_count(0)
    assert get_trace_values(page, "Forecast")[-1] > before[-1]

    page.get_by_role("link", name="Change Height 117").click()
    history = wait_for_render(page).get_by_role("table", name="History").locator("tbody tr")
    expect(history).to_contain_text([re.compile("117 cm.*clinician.*Measured again"), "111.5 cm"])
    assert_accessible(page)
    page.go_back()
    assert get_trace_values(
        select_option(wait_for_render(page), "Overlay", "Stura et al., particle swarm"), "Stura et al., particle swarm"
    )


def test_psa_clinic(clinician_page, api):
    add_man(api, "rising-man", ("<0.1", "<0.1", 0.12, 0.21, 0.32))
    page = navigate_to(clinician_page, "/worklists/prostate")
    expect(filter_worklist(page, "rising-man")).to_contain_text([re.compile("Recurrence.*Doubles in")])
    click_control(page, "rising-man")
    assert get_trace_values(page, "Below the assay's limit (<)") == [0.1, 0.1]
    expect(page.locator("main .js-plotly-plot")).to_contain_text(re.compile("<0.1.*Recurrence: 0.2"))
    expect(page.locator(".headlines")).to_contain_text(re.compile(r"Doubling time[\d.]+ months.*Chance of passing 0.5"))
    before = get_trace_values(page, "Forecast")

    correct_value(page, 0.32, "<0.2", "The laboratory's amended report")
    assert get_trace_values(page, "Below the assay's limit (<)") == [0.1, 0.1, 0.2]
    assert get_trace_values(page, "Forecast")[-1] < before[-1]
    expect(page.locator(".flag").get_by_role("heading", name="Recurrence", exact=True)).to_have_count(0)

    select_option(select_option(page, "Scale", "Linear"), "Horizon", "5 years")
    select_option(page, "Forecast as of", format_date(format_days_ago(121)))
    assert get_trace_values(wait_for_render(page), "What followed, below the limit (<)") == [0.2]
    forecast = get_trace_values(page, "Forecast")
    page.reload()
    assert get_trace_values(wait_for_render(page), "Forecast") == forecast
    assert page.locator("main .js-plotly-plot").evaluate("plot => plot.layout.yaxis.type") == "linear"


def test_a_new_patient_gets_details_and_a_programme(page):
    click_control(navigate_to(page, "/patients"), "Add a patient")
    click_control(fill_fields(page, {"Patient id": "walk-in", "Name": "Simulated"}), "Add patient")
    click_control(page, "Add a visit")
    click_control(fill_fields(page, {"Height": "124"}), "Save visit")
    assert get_trace_values(page, "Forecast") == []

    click_control(page, "Details")
    click_control(fill_fields(page, {"Sex": "Male", "Birth date": format_days_ago(3287)}), "Save details")
    click_control(page, "Confirm growth")
    expect(page.locator(".identity")).not_to_contain_text("inferred")
    assert get_trace_values(click_control(page, "Height"), "Forecast")
    expect(page.locator(".headlines")).to_contain_text("−1.58")
