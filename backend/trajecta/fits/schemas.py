import datetime
from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from trajecta.web.schemas import Body, MeasureName, ProgrammeName
from trajecta_models.evaluation.validation import REFERENCE_LABELS, ReferenceName, ScoreComparison


class HoldoutComparison(BaseModel):
    """Weighted interval scores on the held-out visits. Lower is better."""

    reference: ReferenceName
    score: float
    reference_score: float
    max_score: float = Field(description="The highest `score` that counts as no worse, given sampling error.")
    passed: bool


class Holdout(BaseModel):
    passed: bool
    patients: int
    values: int
    comparisons: list[HoldoutComparison]


class Fit(BaseModel):
    id: int
    programme: ProgrammeName
    model: str
    status: Literal["queued", "running", "passed", "failed", "too_little_data"]
    live: bool
    pinned: bool = Field(default=False, description="An admin restored it, and it stays live until released.")
    stage: str | None = Field(description="What a running fit is doing.")
    reason: str | None = Field(description="Why it did not pass.")
    requested_by: str | None = Field(description="Null when new data started it.")
    requested_at: datetime.datetime
    started_at: datetime.datetime | None
    finished_at: datetime.datetime | None
    data_revision: int | None
    seed: int | None
    patients: int | None
    observations: int | None
    method: str | None
    diagnostics: dict[str, float] | None
    holdout: Holdout | None = Field(default=None, description="The test on held-out visits, if the fit reached it.")

    @model_validator(mode="after")
    def read_holdout_figures(self) -> Self:
        figures = self.diagnostics or {}
        if "holdout_patients" not in figures:
            return self
        comparisons = [
            HoldoutComparison(reference=reference, passed=not comparison.is_worse, **comparison._asdict())
            for reference in REFERENCE_LABELS
            if (comparison := ScoreComparison.from_figures(figures, reference))
        ]
        counts = {name: int(figures[f"holdout_{name}"]) for name in ("patients", "values")}
        self.holdout = Holdout(passed=self.status == "passed", comparisons=comparisons, **counts)
        return self


class FitRequest(Body):
    """With neither a programme nor a measure, every programme is fitted."""

    programme: ProgrammeName | None = None
    measure: MeasureName | None = None
    model: str | None = None
