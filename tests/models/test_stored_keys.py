"""The keys that a fit stores. Databases hold them, so a key may be added here but never renamed."""

import pytest

from trajecta_models.evaluation.validation import IncumbentFit, fit_and_validate
from trajecta_models.fev1 import simulate as fev1
from trajecta_models.height import simulate as height
from trajecta_models.model import load_model
from trajecta_models.psa import simulate as psa

HOLDOUT_KEYS = """holdout_patients holdout_values
    holdout_prior_score holdout_prior_reference_score holdout_prior_max_score
    holdout_live_fit_score holdout_live_fit_reference_score holdout_live_fit_max_score"""
FEV1_PARAMETERS = """level level_wave_1 level_wave_2 level_wave_3 drift level_female level_triple_therapy
    level_other_modulator level_triple_therapy_years level_other_modulator_years log_rate rate_wave_1 rate_wave_2
    rate_female rate_triple_therapy rate_other_modulator entry_sd entry_growth slope_sd walk_sd rough_sd noise_sd
    step_sd dip dip_sd loss loss_sd departure departure_scale fall_rate outlier_odds steadiness loading
    unsteady_loading frailty_shape forgetting
    rate_recent_fall rate_recent_episodes rate_oral_courses rate_pseudomonas rate_burkholderia rate_mrsa
    rate_low_bmi rate_residual_function home_offset home_offset_sd home_noise_sd level_triple_therapy_response"""
PSA_PARAMETERS = """rising_at_once detectable detectable_ng_ml detectable_spread cured cured_if_detectable onset_years
    onset_sharpness growth_per_year slowing_per_year level_effect lasting_growth tempo_spread slowing_with_tempo
    slope_spread slope_wander rising_walk growth_walk quiet_walk noise floor_noise outliers cured_by_salvage
    fall_per_year fall_slowing_per_year salvage_failure nadir_effect resistance_years rebound
    effect_pathology_on_cured effect_pathology_on_cured_if_detectable effect_pathology_on_rising_at_once
    effect_pathology_on_onset_years effect_pathology_on_growth_per_year effect_pathology_on_cured_by_salvage
    effect_pathology_on_resistance_years effect_treatment_on_onset_years effect_treatment_on_growth_per_year
    effect_treatment_on_slowing_per_year effect_adt_on_salvage_failure effect_adt_on_fall_per_year
    effect_adt_on_fall_slowing_per_year effect_adt_on_onset_years effect_adt_on_growth_per_year
    effect_adt_on_slowing_per_year effect_adt_alone_on_cured_by_salvage effect_adt_alone_on_onset_years
    effect_adt_alone_on_resistance_years effect_adt_duration_on_onset_years
    effect_pretreatment_level_on_salvage_failure effect_pretreatment_level_on_cured_by_salvage
    effect_pretreatment_level_on_onset_years effect_pretreatment_level_on_resistance_years
    effect_pretreatment_growth_on_cured_by_salvage effect_pretreatment_growth_on_onset_years
    effect_pretreatment_growth_on_growth_per_year effect_repeat_treatment_on_cured_by_salvage
    effect_repeat_treatment_on_resistance_years effect_repeat_treatment_on_growth_per_year"""
PSA_CORRECTION_NAMES = """selection gap_above gap_below deviation rise large_rise fall shift residual
    constant horizon level rising slope value_count segment_years treated radiotherapy on_adt after_adt"""
HEIGHT_EFFECTS = """gestation_fetal gestation_newborn gestation_infant bmi_childhood bmi_size bmi_spurt_age
    bone_age_excess bone_age_early_advance blocker_years catch_up_log_dose catch_up_start_age catch_up_start_deficit
    catch_up_deficiency catch_up_small_for_gestational_age catch_up_idiopathic_short_stature catch_up_turner
    untreated_years_not_deficient catch_up_lost_not_deficient"""
# By measure and model: the simulator, the arrays, the contents of its array of names, and the diagnostic figures.
EXPECTED_KEYS = {
    ("fev1_pct", "joint-gp"): (
        fev1,
        """parameter_names draws weights age_range records_episodes bands_reshaping bands_yes bands_yes_scheduled
        bands_can_narrow decline_odds_factor
        cohort_levels cohort_level_covariance cohort_log_odds cohort_log_odds_covariance mode information_per_row
        recalibration slope_sd""",
        FEV1_PARAMETERS,
        f"distance_from_mode pareto_k effective_draws {HOLDOUT_KEYS}",
    ),
    ("fev1_pct", "population"): (
        fev1,
        """covariate_names noise_variance intercept_variance process_variance autocorrelation loading curve_variance
        curve_decay weights outcomes basis patients_by_quarter""",
        "female modulator",
        "pareto_k effective_draws",
    ),
    ("height_cm", "gompertz"): (
        height,
        """mean mean_uncertainty per_spurt_year factor spurt_age spurt_age_uncertainty spurt_sd treated_delay
        onset_to_spurt noise_sd wander_sd irregular_log_odds imprecise_log_odds oldest_supported_age
        length_noise_factor birth_noise_sd infant_wander_factor age_wander_factor effects effect_names""",
        HEIGHT_EFFECTS,
        f"steps gain_left children_sampled doubted_share noise_cm {HOLDOUT_KEYS}",
    ),
    ("psa_ng_ml", "gompertz"): (
        psa,
        f"""support_years stratum_weights growth_per_year_sd slowing_per_year_sd correction correction_term_names
        correction_min_spread correction_modifier_names {PSA_PARAMETERS}""",
        PSA_CORRECTION_NAMES,
        f"steps log_posterior expected_gain tolerance {HOLDOUT_KEYS}",
    ),
}


@pytest.mark.parametrize(("measure", "model_name"), EXPECTED_KEYS)
def test_a_fit_stores_the_listed_keys(measure, model_name):
    simulator, array_keys, axis_names, figure_keys = EXPECTED_KEYS[measure, model_name]
    model, histories = (
        load_model(measure, model_name),
        [patient.history for patient in simulator.simulate_patients(20, 1)],
    )
    active = IncumbentFit(model.prior(), ()) if model.prior else None
    fit = fit_and_validate(model, measure, histories, seed=1, active=active).fit
    assert set(fit.parameters) == set(array_keys.split())
    stored_names = {name for key, names in fit.parameters.items() if key.endswith("_names") for name in names}
    assert stored_names == set(axis_names.split())
    assert set(fit.diagnostics.figures) == set(figure_keys.split())
