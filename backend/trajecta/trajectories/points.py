"""A patient's observations and events, annotated for a chart and its table."""

import datetime
from typing import Any

from pydantic import TypeAdapter

from trajecta.catalogue import EVENT_KINDS
from trajecta.core.declarations import Axis
from trajecta.programmes.case import Case, Cutoff
from trajecta.programmes.definition import Annotations
from trajecta.programmes.formatting import ORIGIN_NAMES
from trajecta.programmes.registry import DEFINITION_BY_MEASURE, TARGET_BY_MEASURE
from trajecta.records.record import USED_STATUSES, Observation, Record
from trajecta.trajectories.schemas import PlottedEvent, PlottedObservation
from trajecta.visits.schemas import get_observation_fields

_OBSERVATIONS = TypeAdapter(list[PlottedObservation])


def build_plotted_observations(case: Case, measure: str, cutoff: Cutoff | None) -> list[PlottedObservation]:
    """`case` has the full record, so that observations after `cutoff` are annotated too."""
    record, axis, definition = case.record, case.programme.axis, DEFINITION_BY_MEASURE[measure].trajectory
    observations = list(record.get_observations(measure))
    annotations: Annotations = {observation.id: {} for observation in observations}
    definition.annotate(case, measure, observations, annotations)
    sign = 1 if measure in definition.higher_is_worse else -1

    def get_sort_key(item: Observation) -> tuple[Any, ...]:
        """The value that represents a day sorts last: in use, pre-bronchodilator, detectable, and then the worst."""
        rank = item.status in USED_STATUSES, item.bronchodilator != "post", item.comparator != "<", sign * item.value
        return case.get_years(item.time) or 0, item.time.date or datetime.date.min, rank

    rows = []
    for observation in sorted(observations, key=get_sort_key):
        time, annotation = record.timeline.get_years(observation.time, axis), annotations[observation.id]
        annotation["after_as_of"] = cutoff is not None and not cutoff.includes(observation.time)
        if observation.status not in USED_STATUSES:
            annotation["not_fitted_reason"] = "Excluded."
        elif measure not in TARGET_BY_MEASURE and "not_fitted_reason" not in annotation:
            annotation["not_fitted_reason"] = "This measure is not forecast."
        elif time is None:
            annotation["not_fitted_reason"] = f"The {ORIGIN_NAMES[axis]} is missing."
        elif annotation["after_as_of"]:
            annotation["not_fitted_reason"] = "Measured after the date of this forecast."
        annotation["fitted"] = not annotation.get("not_fitted_reason")
        # The stored `equation` is shown only if the programme annotates it.
        rows.append(get_observation_fields(observation) | {"time": time, "equation": None} | annotation)
    return _OBSERVATIONS.validate_python(rows)


def select_latest_observation(plotted: list[PlottedObservation], case: Case) -> PlottedObservation | None:
    """Return the value that the worklist shows too. `plotted` is the result of `build_plotted_observations`."""
    held_out_ids = case.held_out_ids
    in_use = [o for o in plotted if o.status in USED_STATUSES and o.id not in held_out_ids and not o.after_as_of]
    return next(reversed([item for item in in_use if item.setting != "home"] or in_use), None)


def build_plotted_events(record: Record, axis: Axis) -> list[PlottedEvent]:
    events = [
        PlottedEvent(
            id=event.id,
            kind=kind,
            label=EVENT_KINDS[kind],
            detail=detail,
            dose_mg_kg_week=dose,
            start=record.timeline.get_years(start, axis),
            stop=record.timeline.get_years(stop, axis),
            date=start.date,
            stop_date=stop.date,
        )
        for event in record.events
        for kind, start, stop, detail, dose in [event.reported]
    ]
    return sorted(events, key=lambda event: (event.start or 0, event.id))
