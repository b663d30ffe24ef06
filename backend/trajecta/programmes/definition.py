"""The plug-in interface of a programme. `C` is the programme's subclass of `Case`."""

import datetime
import random
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trajecta.core.declarations import Programme
from trajecta.programmes.case import Case
from trajecta.programmes.common_rules import UNASSESSED_VALUES
from trajecta.programmes.findings import Forecasts, Rule, WorklistSummaryValues
from trajecta.programmes.reports import ReportDefinition
from trajecta.programmes.standards import Standards
from trajecta.programmes.targets import ForecastTarget
from trajecta.programmes.thresholds import Thresholds
from trajecta.records.record import Observation, Record
from trajecta.records.rows import Value
from trajecta.records.timeline import Timeline
from trajecta_models.core.fit import Fit
from trajecta_models.core.forecast import Forecast
from trajecta_models.core.simulation import SimulatedPatient
from trajecta_models.history import History

SeriesPoints = set[tuple[float, float, bool]]  # time, value, and whether the value is below an assay's limit
Annotations = dict[int, dict[str, Any]]  # fields of the API's `PlottedObservation`, by observation id


@dataclass(frozen=True, kw_only=True)
class TrajectoryDefinition[C: Case = Any]:
    """What a programme adds to the trajectory of a measure. Each `str` parameter is the measure's name."""

    # Sets the annotations of the measure's observations, and may append derived observations.
    annotate: Callable[[C, str, list[Observation], Annotations], None] = lambda *_: None
    # Fields of the API's `Trajectory`, from the case at the cutoff and the case with the full record.
    derive_fields: Callable[[C, C, str], dict[str, Any]] = lambda *_: {}
    # Fields of the API's `Trajectory`, from the case at the cutoff and its forecast, if it has one.
    derive_forecast_fields: Callable[[C, str, Forecast | None], dict[str, Any]] = lambda *_: {}
    # Fields of the API's `Trajectory`, from the case at the cutoff and the fit of its default model.
    derive_fit_fields: Callable[[C, str, Fit], dict[str, Any]] = lambda *_: {}
    # The API's `Centiles`, between two times.
    compute_centiles: Callable[[C, str, float, float], dict[str, Any] | None] = lambda *_: None
    risk_panels: Mapping[str, str] = field(default_factory=dict)  # by measure, the boolean measure to plot below it
    higher_is_worse: tuple[str, ...] = ()  # for other measures, the lowest value represents a day with several


@dataclass(frozen=True)
class BacktestPlan:
    """The backtest of a programme's first target."""

    paper_model: str | None  # the model to compare with
    horizons: tuple[float, ...]
    age_limits: tuple[int, ...]
    min_time: float  # values before this time are not fitted
    error_unit: str


@dataclass(frozen=True)
class Simulator:
    simulate: Callable[[int, int], Iterable[SimulatedPatient]]  # from the patient count and a seed
    mean_days_since_visit: float  # such that a few patients are overdue
    # Patient fields, from the history and the date on which the time axis is 0. They override the birth date.
    field_names: tuple[str, ...] = ()
    draw_fields: Callable[[History, datetime.date, random.Random], dict[str, Any]] = lambda *_: {}
    other_measures: tuple[str, ...] = ()  # simulated, but not forecast
    # The values that `History.covariates` stands for, each with its time.
    iter_covariate_values: Callable[[History], Iterable[tuple[float, Value]]] = lambda history: ()


@dataclass(frozen=True, kw_only=True)
class ProgrammeDefinition[C: Case = Any](Programme):
    targets: tuple[ForecastTarget[C], ...]  # the worklist and the backtest use the first
    # Targets of other programmes, which members get from that programme's fit without joining it.
    shared_targets: tuple[ForecastTarget, ...] = ()
    no_enrolment_reason: str | None = None  # why a patient with no stated programme gets no forecast

    case_class: type[Case] = Case
    thresholds: type[Thresholds] = Thresholds
    covariate_series: tuple[str, ...] = ()  # read into `History.covariates`, and not forecast
    # By measure, a custom reader of its series. The default collects the reported values in USED_STATUSES.
    readers: Mapping[str, Callable[[Record, Standards, Timeline], SeriesPoints]] = field(default_factory=dict)
    complete_history: Callable[[History, Record, Standards], History] = lambda history, *_: history

    rules: tuple[Rule, ...]
    summarize: Callable[[C, Forecasts], WorklistSummaryValues]
    format_risk_label: Callable[[Mapping[str, float]], str]  # from the values of the thresholds
    list_missing_inputs: Callable[[C, str], list[str]] = lambda case, measure: []

    trajectory: TrajectoryDefinition[C] = field(default_factory=TrajectoryDefinition)
    backtest: BacktestPlan | None = None
    simulator: Simulator | None = None
    reports: ReportDefinition[C] | None = None

    def __post_init__(self) -> None:
        # A stored fit is identified by its programme and its model's name.
        if len(self.target_by_model) < sum(len(target.models) for target in self.targets):
            raise ValueError(f"Two forecast targets of programme {self.name} have a model with the same name.")

    @property
    def measure(self) -> str:
        return self.targets[0].measure

    @cached_property
    def measures(self) -> list[str]:
        return [measure for target in self.targets for measure in target.measures]

    @cached_property
    def input_measures(self) -> frozenset[str]:
        """A measure that is not forecast can be an input of one that is, as FEV1 in litres is."""
        return frozenset([*self.measures, *(measure.name for measure in self.inputs.measures)])

    @cached_property
    def assessed_targets(self) -> list[ForecastTarget[C]]:
        return [target for target in self.targets if target.is_assessed]

    @cached_property
    def target_by_model(self) -> dict[str, ForecastTarget[C]]:
        return {name: target for target in self.targets for name in target.models}

    @cached_property
    def ranked_rules(self) -> list[Rule]:
        """`rules` and UNASSESSED_VALUES, by descending weight."""
        return sorted((*self.rules, UNASSESSED_VALUES), key=lambda rule: -rule.weight)
