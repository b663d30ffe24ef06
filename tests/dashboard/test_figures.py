"""The patient page's figures as data, built from real API responses."""

import math

import plotly.graph_objects as go
import pytest

from tests.support.patients import add_cf, add_child, add_event, add_man, add_patient, format_days_ago, get_page_url
from trajecta_dashboard.figures.cohort import build_cohort_figure
from trajecta_dashboard.figures.marks import MAX_UNDECIMATED_POINTS, decimate_series
from trajecta_dashboard.figures.theme import CONFIG


@pytest.fixture(scope="module")
def render_figure(api, open_dashboard):
    client = open_dashboard("viewer")

    def render(api_path, query=""):
        [figure] = client.render(get_page_url(api, api_path) + query).figures
        go.Figure(figure)  # validates against Plotly's schema
        return figure

    return render


def read_trajectory(api, api_path, measure):
    return api.get(f"{api_path}/trajectories/{measure}?context=true").json()


def get_trace(figure, name, panel="y"):
    [match] = [item for item in figure["data"] if item["name"] == name and item.get("yaxis", "y") == panel]
    return match


def get_captions(figure):
    return [shape["label"]["text"] for shape in figure["layout"]["shapes"] if "label" in shape]


@pytest.fixture(scope="module")
def cf_url(api):
    url = add_cf(api, "cf", (91, 90, 88, 80, 80))
    add_event(api, "cf", "iv_antibiotics", 380, stop_date=format_days_ago(366))
    return url


@pytest.mark.parametrize(
    ("query", "get_quantiles"), [("", lambda p: p), ("?band=underlying", lambda p: p["underlying"])]
)
def test_intervals_match_the_api_quantiles(api, render_figure, cf_url, query, get_quantiles):
    figure = render_figure(cf_url, query)
    for measure, panel in (("fev1_pct", "y"), ("exacerbation", "y2")):
        points = api.get(f"{cf_url}/trajectories/{measure}").json()["forecast"]["points"]
        assert get_trace(figure, "Forecast", panel)["y"] == [get_quantiles(point)["q50"] for point in points]
        for name, lower, upper in (("50%", "q25", "q75"), ("80%", "q10", "q90"), ("95%", "q025", "q975")):
            band = get_trace(figure, f"{name} band", panel)
            corners = {(point["time"], get_quantiles(point)[edge]) for point in points for edge in (lower, upper)}
            assert set(zip(band["x"], band["y"], strict=True)) == corners


def test_fev1_has_its_population_course_baseline_and_drop(render_figure, cf_url):
    figure = render_figure(cf_url)
    assert get_trace(figure, "Population curve")["y"]
    assert get_trace(figure, "Baseline")["y"][-2] == (91 + 90) / 2
    assert get_trace(figure, "Drop")["y"] == [80, 80]
    [course] = [shape for shape in figure["layout"]["shapes"] if shape.get("name") == "IV course or exacerbation"]
    assert (course["x1"] - course["x0"]) * 365.25 == pytest.approx(14, abs=1)
    assert "xaxis2" not in figure["layout"]


def test_past_forecast_starts_at_as_of_and_shows_later_values(api, render_figure, cf_url):
    as_of = read_trajectory(api, cf_url, "fev1_pct")["observations"][2]["time"]
    figure = render_figure(cf_url, f"?as_of={as_of!r}&horizon=1")
    assert get_trace(figure, "Measured")["y"] == [91, 90, 88]
    assert get_trace(figure, "What followed")["y"] == [80, 80]
    times = get_trace(figure, "Forecast")["x"]
    assert (times[0], times[-1]) == pytest.approx((as_of, as_of + 1))


def test_height_lies_on_centiles_beside_target_and_adult_height(api, render_figure):
    figure = render_figure(url := add_child(api, "boy"), "?compare=rbf-pso")
    assert len([item for item in figure["data"] if item["name"] == "CDC centiles"]) >= 5
    assert get_trace(figure, "Measured", "y2")["y"][-1] == pytest.approx(-2.297, abs=0.001)
    assert get_trace(figure, "Measured", "y3")["y"][-1] == pytest.approx(2.6 / 183 * 365.25)
    target = get_trace(figure, "Target height and range")
    assert (target["y"], target["error_y"]["array"], target["error_y"]["arrayminus"]) == ([161.5], [8.5], [8.5])
    adult = read_trajectory(api, url, "height_cm")["forecast"]["estimates"]["adult_height_cm"]
    assert get_trace(figure, "Adult height, 95% interval")["y"] == [adult["median"]]
    assert get_trace(figure, "Stura et al., particle swarm")["y"] != get_trace(figure, "Forecast")["y"]


def test_psa_keeps_its_limits_on_both_scales(api, render_figure):
    url = add_man(api, "man")
    figure = render_figure(url)
    below = get_trace(figure, "Below the assay's limit (<)")
    assert (below["y"], below["text"][0]) == ([0.1, 0.1], "&lt;0.1")
    assert get_trace(figure, "Measured")["y"] == [0.12, 0.15, 0.19]
    assert [shape["y0"] for shape in figure["layout"]["shapes"] if shape["yref"] == "y"] == [0.2, 0.5]
    points = read_trajectory(api, url, "psa_ng_ml")["forecast"]["points"]
    assert get_trace(figure, "Chance of passing 0.5", "y2")["y"] == [p["chances"]["passes_0.5"] for p in points]
    low, high = figure["layout"]["yaxis"]["range"]
    assert figure["layout"]["yaxis"]["type"] == "log"
    assert low < math.log10(0.1) < math.log10(0.5) < high
    assert "type" not in render_figure(url, "?scale=linear")["layout"]["yaxis"]


def test_a_reached_threshold_has_no_probability_curve(api, render_figure):
    names = {trace["name"] for trace in render_figure(add_man(api, "reached", (0.11, 0.15, 0.21)))["data"]}
    assert {name for name in names if name.startswith("Chance")} == {"Chance of passing 0.5"}


def test_an_overlay_beyond_the_axis_is_marked_on_its_edge(api, render_figure):
    figure = render_figure(add_man(api, "turned", (8, 2, 0.5, 0.3, 0.6, 1.3, 2.8)), "?compare=rbf-pso")
    bottom = 10 ** figure["layout"]["yaxis"]["range"][0]
    assert max(get_trace(figure, "Stura et al., particle swarm")["y"]) < bottom
    assert get_trace(figure, "Overlay, below the axis")["y"] == pytest.approx([bottom] * 11)


def test_no_curve_spans_salvage_therapy(api, render_figure):
    url = add_man(api, "salvaged", (0.1, 0.2, 0.4, 0.2, 0.1, 0.1))
    add_event(api, "salvaged", "salvage_therapy", 260)
    figure = render_figure(url)
    times, start = (
        get_trace(figure, "Smoothed course")["x"],
        read_trajectory(api, url, "psa_ng_ml")["events"][0]["start"],
    )
    gap = times.index(None)
    assert times[gap - 1] <= start < times[gap + 1]


def test_a_psa_of_zero_is_not_lost_on_the_log_scale(api, render_figure):
    figure = render_figure(add_man(api, "zero", (0, 0.05)))
    zero = get_trace(figure, "0, at the foot of the axis")
    assert math.log10(zero["y"][0]) == pytest.approx(figure["layout"]["yaxis"]["range"][0])
    assert zero["hovertext"][0].startswith("0 ng/mL")


def test_values_without_a_birth_date_are_drawn_by_date(api, render_figure):
    figure = render_figure(add_patient(api, "unborn", "height_cm", (120, 123)))
    assert figure["layout"]["xaxis"]["type"] == "date"
    assert [item["x"] for item in figure["data"]] == [[format_days_ago(121), format_days_ago(30)]]


def test_a_measure_with_no_model_is_plotted_from_the_catalogue(api, render_figure):
    figure = render_figure(add_patient(api, "litres", "fev1_l", (2.4, 2.2), birth_date="2000-01-01"), "?measure=fev1_l")
    assert get_trace(figure, "Measured")["y"] == [2.4, 2.2]
    assert figure["layout"]["yaxis"]["title"]["text"] == "FEV1 volume (L)"


def test_a_users_text_is_never_markup_in_a_label(api, render_figure):
    url = add_cf(api, "marked")
    add_event(api, "marked", "modulator", 100, detail="<b>x</b> & %{x0}")
    figure = render_figure(url)
    assert "&lt;b&gt;x&lt;/b&gt; &amp; %&#123;x0}" in get_captions(figure)
    patient = {"patient_id": "<a href='/'>x</a>", "time": 9, "value": 80, "comparator": "", "flagged": True}
    measure = next(item for item in api.get("/catalogue").json()["measures"] if item["name"] == "fev1_pct")
    population = read_trajectory(api, url, "fev1_pct")["context"]["population"]
    cohort = build_cohort_figure(measure, "age_years", population, [patient])
    go.Figure(cohort)
    assert get_trace(cohort, "With a flag")["hovertext"][0].startswith("&lt;a href='/'&gt;x&lt;/a&gt;<br>")


def test_charts_have_no_cloud_upload_button():
    assert CONFIG["showSendToCloud"] is False
    assert not [button for group in CONFIG["modeBarButtons"] for button in group if "cloud" in button.lower()]


def test_decimation_keeps_extremes_gaps_sparse_periods_and_the_latest_value():
    sparse = [{"x": index / 4, "value": 80 + index % 3} for index in range(20)]
    dense = [{"x": 5 + index / 4000, "value": 80 + index % 7} for index in range(20_000)]
    dense[5001]["value"], dense[9002]["value"], dense[12_003]["value"] = 30, 120, None
    kept = decimate_series(sparse + dense, "value")
    assert len(kept) < MAX_UNDECIMATED_POINTS
    assert kept[:20] == sparse
    assert all(dense[index] in kept for index in (5001, 9002, 12_003, -1))
    assert decimate_series(dense[:MAX_UNDECIMATED_POINTS], "value") == dense[:MAX_UNDECIMATED_POINTS]
