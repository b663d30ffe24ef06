"""The definition of the growth programme."""

from trajecta.programmes.definition import BacktestPlan, ProgrammeDefinition
from trajecta.programmes.growth import forecast, heights, measures, rules, summary, trajectory, weights
from trajecta.programmes.growth.case import GrowthCase
from trajecta.programmes.growth.simulation import SIMULATOR
from trajecta.programmes.growth.thresholds import GrowthThresholds
from trajecta.programmes.growth.weight_forecast import WEIGHT_TARGET

DEFINITION = ProgrammeDefinition(
    name="growth",
    label="Growth",
    axis="age_years",
    inputs=measures.INPUTS,
    targets=(forecast.HEIGHT_TARGET,),
    shared_targets=(WEIGHT_TARGET,),
    case_class=GrowthCase,
    thresholds=GrowthThresholds,
    covariate_series=(measures.BONE_AGE.name, measures.TANNER_STAGE.name, WEIGHT_TARGET.measure),
    readers={"height_cm": heights.read_heights, WEIGHT_TARGET.measure: weights.read_weights},
    rules=rules.RULES,
    summarize=summary.summarize_growth,
    format_risk_label=summary.format_risk_label,
    list_missing_inputs=forecast.list_missing_inputs,
    trajectory=trajectory.TRAJECTORY,
    backtest=BacktestPlan("rbf-pso", (0.5, 1, 2, 5), (5, 10, 14), 0, "cm"),
    simulator=SIMULATOR,
)
