import numpy as np
import pytest

from trajecta_models.core.origins import BacktestPatient, Censoring, ForecastOrigin, select_origins
from trajecta_models.evaluation.observations import BacktestObservations
from trajecta_models.evaluation.summary import summarise_horizons
from trajecta_models.history import History, Series
from trajecta_models.model import load_model


def build_subject(times, values=None, measure="fev1_pct", sex=None, **overrides):
    series = Series.of(times, np.full(len(times), 70) if values is None else values)
    return BacktestPatient(History("p", {measure: series}, sex), **overrides)


def test_origin_selection_does_not_depend_on_later_visits():
    times = 20 + np.cumsum(np.random.default_rng(1).exponential(0.15, 40))
    all_times = [origin.time for origin in select_origins([build_subject(times)], "fev1_pct", 6, 100, 1)]
    assert len(all_times) > 10
    for visit_count in range(1, 40):
        truncated_times = [
            origin.time for origin in select_origins([build_subject(times[:visit_count])], "fev1_pct", 6, 100, 1)
        ]
        assert truncated_times == [time for time in all_times if time <= times[visit_count - 1]]


@pytest.mark.parametrize(
    ("later", "overrides", "expected_status"),
    [
        ([21.3], {}, "checked"),
        ([21.0], {"censorings": (Censoring(21.1, "died"),)}, "checked"),
        ([20.2], {"censorings": (Censoring(20.5, "died"),)}, "died"),
        ([21.0], {"censorings": (Censoring(20.5, "treated"),)}, "treated"),
        ([21.0], {"censorings": (Censoring(20.0, "treated"),)}, "checked"),
        ([], {"censorings": (Censoring(20.0, "left"),)}, "left"),
        ([22.0], {}, "no_visit"),
        ([20.2], {}, "records_stop"),
        ([20.2], {"today": 25.0}, "records_stop"),
        ([20.2], {"today": 21.1}, "not_due"),
    ],
)
def test_every_forecast_has_a_follow_up_status(later, overrides, expected_status):
    assert (
        ForecastOrigin(build_subject([19, 20, *later], **overrides), 0, 20).get_follow_up_status("fev1_pct", 1)
        == expected_status
    )


def test_a_rise_that_brought_salvage_before_the_horizon_still_counts():
    def get_outcome(values, **overrides):
        patient = build_subject([0.5, 1, 1.3], values, "psa_ng_ml", **overrides)
        return load_model("psa_ng_ml").scoring.risks["passes_0.2"].get_outcomes([ForecastOrigin(patient, 0, 1)], 1)[0]

    assert get_outcome([0.05, 0.1, 0.3], censorings=(Censoring(1.4, "treated"),)).has_event
    # Before the horizon only crossings are observable, so counting them would overestimate the rate.
    assert get_outcome([0.05, 0.1, 0.3], today=1.4) is None
    assert get_outcome([0.05, 0.25, 0.3], censorings=(Censoring(1.4, "treated"),)) is None


def test_an_ongoing_episode_is_not_a_new_episode():
    def get_outcome(times, statuses):
        patient = build_subject(times, statuses, "exacerbation")
        return (
            load_model("fev1_pct").scoring.risks["new_episode"].get_outcomes([ForecastOrigin(patient, 0, 20)], 0.5)[0]
        )

    assert not get_outcome([19.8, 20, 20.02, 20.6], [0, 1, 1, 0]).has_event
    assert get_outcome([19.8, 20, 20.3, 20.6], [0, 0, 1, 0]).has_event
    assert get_outcome([19, 20, 21], [0, 0, 1]) is None


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("dropout_rate", [0.5, 4])
def test_censoring_does_not_bias_the_proportion_of_new_episodes(recorded, dropout_rate):
    rng, times, origins = np.random.default_rng(1), 20 + np.arange(-1, 25) / 16, []
    for patient in range(3000):
        onset, end = 20 + rng.exponential([1 / 0.7, 1 / 0.5])
        end = end if end < onset else onset + 1 / 16 + rng.exponential(1 / dropout_rate)
        observed = times[times <= end]
        endings = (Censoring(observed[-1], "died"),) if recorded else ()
        origins.append(
            ForecastOrigin(build_subject(observed, observed >= onset, "exacerbation", censorings=endings), patient, 20)
        )
    has_event = [
        outcome.has_event
        for outcome in load_model("fev1_pct").scoring.risks["new_episode"].get_outcomes(origins, 1)
        if outcome
    ]
    assert np.mean(has_event) == pytest.approx(1 - np.exp(-0.7), abs=3 * 0.5 / np.sqrt(len(has_event)))


def test_deaths_lower_worst_case_coverage_and_small_groups_get_no_score():
    living = [build_subject([19, 20, 21], sex="female" if number < 25 else "male") for number in range(30)]
    dead = [build_subject([19, 20], sex="male", censorings=(Censoring(20.4, "died"),))] * 10
    observations = BacktestObservations.from_origins(
        "fev1_pct",
        [ForecastOrigin(subject, n, 20) for n, subject in enumerate(living + dead)],
        [1],
        load_model("fev1_pct").scoring,
    )
    predictions = observations.predict_last_value()
    predictions.quantiles[:] = np.where(np.isnan(observations.values)[..., None], np.nan, np.linspace(60, 80, 7))
    [horizon] = summarise_horizons(observations, {"default": predictions}, [18])
    assert {tally.fate: tally.patients for tally in horizon.fates if tally.patients} == {"checked": 30, "died": 10}
    assert (horizon.groups[0].scores[0].held_95.value, horizon.held_95_if_lost_missed) == (1, 0.75)
    groups = [(group.name, group.patients, bool(group.scores)) for group in horizon.groups]
    assert groups == [("Everyone", 30, True), ("Female", 25, True), ("Male", 5, False)]
