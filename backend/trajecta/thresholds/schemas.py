import datetime

from pydantic import BaseModel, Field

from trajecta.web.schemas import Body, Number, ProgrammeName


class Threshold(BaseModel):
    name: str
    programme: ProgrammeName | None
    label: str
    unit: str
    value: float
    default: float
    lowest: float
    highest: float
    confirm_locally: bool = Field(description="The default comes from a secondary source.")
    refits: bool = Field(description="A change starts a new fit.")


class ClinicThresholds(BaseModel):
    version: int
    changed_by: str | None
    changed_at: datetime.datetime | None
    thresholds: list[Threshold]
    growth_reference: str = Field(description="Set by TRAJECTA_GROWTH_REFERENCE.")
    lung_equation: str = Field(description="Set by TRAJECTA_LUNG_EQUATION.")


class ThresholdChange(Body):
    values: dict[str, Number | None] = Field(description="By name. Only these change, and null restores a default.")
