"""Build the case and the history that rules and models read, and decide eligibility for forecasts and the worklist."""

import datetime
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import cast

from trajecta.core.declarations import Axis, Programme
from trajecta.programmes.case import Case, Cutoff, get_missing_origin_reason
from trajecta.programmes.definition import ProgrammeDefinition, SeriesPoints
from trajecta.programmes.standards import DEFAULT_STANDARDS, Standards
from trajecta.programmes.targets import ForecastTarget
from trajecta.records.follow_up import find_follow_up_end
from trajecta.records.membership import Membership, get_memberships
from trajecta.records.record import USED_STATUSES, Observation, Record
from trajecta.records.rows import NO_TIME, ReportedTime
from trajecta.records.timeline import Timeline
from trajecta_models.history import DAYS_PER_YEAR, Event, EventKind, History, Series
lazy from trajecta.catalogue import EVENT_KINDS
lazy from trajecta.programmes.registry import DEFINITIONS, PROGRAMME_EVENT_KINDS

# With an arbitrary origin, the time of the first visit. It is past every limit on age or on years since surgery.
FIRST_VISIT_YEARS = 50.0


def build_case(
    record: Record, programme: ProgrammeDefinition, standards: Standards, today: date, as_of: float | date | None = None
) -> Case:
    cutoff = None if as_of is None else Cutoff(record, programme.axis, as_of)
    record = cutoff.truncate_record() if cutoff else record
    timeline = get_rule_timeline(record, programme)
    history = _build_history(record, programme, None if cutoff else today, standards, timeline)
    if cutoff:
        time, as_of = cutoff.get_time(record.timeline), cutoff.as_of
        history = _set_present(history, time)
        # Without a date, no recorded end of follow-up counts as reached.
        today = as_of if isinstance(as_of, date) else record.timeline.get_date(as_of, programme.axis) or date.min
    thresholds = standards.get_thresholds(programme.thresholds)
    return programme.case_class(record, programme, standards, thresholds, today, history, timeline, cutoff)


def has_inputs(record: Record, programme: ProgrammeDefinition) -> bool:
    """Whether `record` has a value or a patient field from which `programme` could forecast."""
    has_field = any(field.name in record.fields for field in programme.inputs.patient_fields)
    return has_field or not programme.input_measures.isdisjoint(record.observations_by_measure)


def build_model_case(record: Record, programme: ProgrammeDefinition, standards: Standards, history: History) -> Case:
    """Return the case that a target's hooks get in a fit or a backtest. It has no present date."""
    thresholds = standards.get_thresholds(programme.thresholds)
    return programme.case_class(record, programme, standards, thresholds, date.min, history, record.timeline)


def build_model_history(
    record: Record,
    programme: ProgrammeDefinition,
    today: date | None = None,
    standards: Standards = DEFAULT_STANDARDS,
    target: ForecastTarget | None = None,
) -> History:
    """Return the history on which the models of `target`, by default the programme's first, are fitted."""
    history = _build_history(record, programme, today, standards, record.timeline)
    return (target or programme.targets[0]).get_model_history(build_model_case(record, programme, standards, history))


def collect_series_points(observations: Iterable[Observation], timeline: Timeline, axis: Axis) -> SeriesPoints:
    """Omit the observations that are excluded or have no time on `timeline`."""
    return {
        (time, item.value, item.comparator == "<")
        for item in observations
        if item.status in USED_STATUSES and (time := timeline.get_years(item.time, axis)) is not None
    }


def _build_history(
    record: Record, programme: ProgrammeDefinition, today: date | None, standards: Standards, timeline: Timeline
) -> History:
    axis, details = programme.axis, record.details
    events = [
        Event(
            cast(EventKind, kind), start_time, None if stop == NO_TIME else timeline.get_years(stop, axis), detail, dose
        )
        for kind, start, stop, detail, dose in (event.reported for event in record.events)
        if kind in PROGRAMME_EVENT_KINDS and (start_time := timeline.get_years(start, axis)) is not None
    ]
    series: dict[str, Series] = {}
    covariates: dict[str, Series] = {}
    for measure in (*programme.measures, *programme.covariate_series):
        if reader := programme.readers.get(measure):
            points = reader(record, standards, timeline)
        else:
            points = collect_series_points(record.get_observations(measure), timeline, axis)
        if points:
            (series if measure in programme.measures else covariates)[measure] = Series.of(*zip(*points, strict=True))
    field_names = {field.name for field in programme.inputs.patient_fields}
    fields = {name: value for name, value in vars(details).items() if name in field_names}
    sorted_events = tuple(sorted(events, key=lambda event: (event.start, event.kind, event.detail)))
    parent_heights = details.mother_height_cm, details.father_height_cm
    history = History(
        record.patient_id,
        series,
        details.sex,
        sorted_events,
        *parent_heights,
        patient_fields=fields,
        covariates=covariates,
    )
    history = programme.complete_history(history, record, standards)
    # Without dated visits, `now` stays None, which means the last visit.
    is_new_after_surgery = axis == "years_since_surgery" and not record.visit_times
    has_present = today and (is_new_after_surgery or any(visit.date for visit in record.visit_times))
    return _set_present(history, timeline.get_years(ReportedTime(today), axis)) if has_present else history


def _set_present(history: History, time: float | None) -> History:
    # The clinic's date can be one day ahead of the server's.
    return history if time is None else replace(history, now=max(time, history.last_visit or time))


def get_rule_timeline(record: Record, programme: ProgrammeDefinition) -> Timeline:
    """Return `record.timeline`, or one with an arbitrary origin if no value has a time on `programme.axis`.

    With an arbitrary origin, only the order of times and their differences are meaningful.
    """
    timeline, is_age_axis = record.timeline, programme.axis == "age_years"
    origin_day = timeline.birth_day if is_age_axis else timeline.surgery_day
    if origin_day is not None or not get_missing_origin_reason(record, programme):
        return timeline
    ages = [reported_time.age_years for reported_time in record.visit_times if reported_time.age_years is not None]
    if not is_age_axis and ages and not all(reported_time.date for reported_time in record.visit_times):
        age_at_origin = min(ages) - FIRST_VISIT_YEARS
        origin_day = timeline.birth_day and timeline.birth_day + age_at_origin * DAYS_PER_YEAR
        return timeline._replace(age_at_surgery=age_at_origin, surgery_day=origin_day)
    if not (days := [reported_time.date.toordinal() for reported_time in record.visit_times if reported_time.date]):
        return timeline
    origin_day = min(days) - FIRST_VISIT_YEARS * DAYS_PER_YEAR
    return timeline._replace(birth_day=origin_day) if is_age_axis else timeline._replace(surgery_day=origin_day)


def get_no_forecast_reason(case: Case, target: ForecastTarget) -> str | None:
    record, programme, today = case.record, DEFINITIONS[case.programme.name], case.today
    memberships = get_memberships(record)
    sharing_programmes = (other.name for other in DEFINITIONS.values() if target in other.shared_targets)
    eligible_programme = next((name for name in (programme.name, *sharing_programmes) if name in memberships), None)
    if eligible_programme is None:
        if programme.no_enrolment_reason and not record.enrolments:
            return programme.no_enrolment_reason
        return f"The patient is not in the {programme.label.lower()} programme."
    return get_follow_up_end_reason(record, eligible_programme, today) or get_missing_origin_reason(record, programme)


def is_confirmed_member(record: Record, programme: Programme) -> bool:
    membership = get_memberships(record).get(programme.name)
    return membership is not None and membership.is_confirmed


def get_follow_up_end_reason(record: Record, programme: str, today: datetime.date) -> str | None:
    end_event = find_follow_up_end(record, programme, today)
    return f"Follow-up has ended: {EVENT_KINDS[end_event.kind].lower()}." if end_event else None


def get_worklist_exclusion_reason(record: Record, membership: Membership, today: datetime.date) -> str | None:
    if not membership.is_confirmed:
        return "The programme was inferred from a FHIR feed. Confirm it to put the patient on the worklist."
    return get_follow_up_end_reason(record, membership.programme, today)
