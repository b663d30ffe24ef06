import datetime
from collections import defaultdict
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from trajecta.core.errors import InvalidInputError
from trajecta.patients.declared_fields import add_qualifiers
from trajecta.patients.schemas import NewPatient, Times, get_provenance
from trajecta.records import record as stored
from trajecta.records.change_set import RowOutcome
from trajecta.records.rows import ReportedTime
from trajecta.web.errors import FieldError, convert_validation_errors
from trajecta.web.schemas import Body, Reason, TrajectoryMeasureName, limit_length

MAX_BULK_VISITS = 5000


class _ObservationValue(BaseModel):
    id: int
    version: int
    visit_id: int
    date: datetime.date | None
    age_years: float | None
    years_since_surgery: float | None
    measure: TrajectoryMeasureName
    value: float = Field(description="In the measure's unit. Yes is 1 and no is 0.")
    comparator: Literal["", "<", ">"]


_QualifiedObservation: Any = add_qualifiers(_ObservationValue, lambda _: ...)


class Observation(_QualifiedObservation):
    time_of_day: str | None = Field(description="HH:MM, where it was reported.")
    text: str | None = Field(description="A culture's result as reported. Its `value` is 1 if an organism grew.")
    status: stored.Status = Field(description="Forecasts use `current` and `confirmed`. `excluded` is only shown.")
    source: str
    recorded_by: str
    recorded_at: datetime.datetime | None
    reason: str | None


class ObservationWithHistory(Observation):
    history: list[Observation] = Field(description="Every version, oldest first.")


class Visit(BaseModel):
    id: int
    version: int = Field(description="That of its newest observation.")
    date: datetime.date | None
    age_years: float | None
    years_since_surgery: float | None
    observations: list[Observation]


class StoredVisit(Visit):
    outcome: RowOutcome = Field(description="`held_back` is a value that a clinician has corrected or withdrawn.")


class VisitChange(Times):
    """The visit's right time."""

    reason: Reason


class VisitMove(Times):
    """The patient whose visit it is. Without a time, the visit keeps its own."""

    patient_id: str = Field(description="An existing patient.", examples=["P2"])
    reason: Reason


class _ValueChange(Times):
    value: Annotated[Any, WithJsonSchema({"type": ["number", "string", "boolean", "null"]})] = Field(
        default=None, description="In the forms that a visit takes.", examples=[132]
    )
    status: Literal["current", "confirmed", "excluded", "withdrawn"] | None = None


_QualifiedChange: Any = add_qualifiers(_ValueChange, lambda _: None)


class ObservationChange(_QualifiedChange):
    """Give a new value, a new time, a new status or a new qualifier."""

    reason: Reason


def get_observation_fields(version: stored.Observation) -> dict[str, Any]:
    """Return the fields of `Observation`, and the other fields of `version`, which that schema ignores."""
    return {**version._asdict(), **version.time._asdict(), **get_provenance(version.write), "visit_id": version.visit}


def build_observation(version: stored.Observation) -> Observation:
    return Observation(**get_observation_fields(version))


_VISITS = TypeAdapter(list[Visit])


def build_visits(observations: list[stored.Observation]) -> list[Visit]:
    visits: dict[int, list[stored.Observation]] = defaultdict(list)
    for observation in observations:
        visits[observation.visit].append(observation)
    return _VISITS.validate_python(
        [_get_visit_fields(key, group[0].time, group) for key, group in sorted(visits.items())]
    )


def build_visit(visit_id: int, reported_time: ReportedTime, observations: list[stored.Observation]) -> Visit:
    return Visit(**_get_visit_fields(visit_id, reported_time, observations))


def _get_visit_fields(visit_id: int, time: ReportedTime, observations: list[stored.Observation]) -> dict[str, Any]:
    version, fields = max(item.version for item in observations), list(map(get_observation_fields, observations))
    return {"id": visit_id, "version": version, "observations": fields, **time._asdict()}


class BulkVisit(NewPatient):
    """A visit with its patient's id."""


def _capture_validation_error(raw_value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(raw_value)
    except ValidationError as error:
        return InvalidInputError(convert_validation_errors(error.errors()[:20]))


VisitOrError = Annotated[BulkVisit, WrapValidator(_capture_validation_error)]


class Visits(Body):
    visits: Annotated[list[VisitOrError], limit_length(MAX_BULK_VISITS, "visits")] = Field(
        json_schema_extra={"maxItems": MAX_BULK_VISITS},
        examples=[[{"patient_id": "P1", "date": "2024-03-01", "height_cm": 132}]],
    )


class VisitResult(BaseModel):
    outcome: RowOutcome = Field(description="`held_back` is a value that a clinician has corrected or withdrawn.")
    patient_id: str | None = Field(description="After a merge, the id of the record that it went to.")
    visit_id: int | None
    errors: list[FieldError]


class VisitResults(BaseModel):
    refused: int
    results: list[VisitResult] = Field(description="In the order of the request.")
