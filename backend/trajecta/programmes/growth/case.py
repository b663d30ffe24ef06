"""What the growth programme derives from a record: heights as SDS, puberty, diagnoses and treatments."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from trajecta.programmes.case import Case
from trajecta.programmes.growth.conditions import get_height_reference, list_growth_conditions
from trajecta.programmes.growth.heights import (
    ScoredHeight,
    build_heights,
    remove_correction_step,
)
from trajecta.programmes.growth.measures import TANNER_STAGE
from trajecta.programmes.growth.puberty import PubertyOnset, find_puberty_onset
from trajecta.programmes.growth.thresholds import GrowthThresholds
from trajecta.programmes.histories import collect_series_points
from trajecta_models.height.treatments import (
    Course,
    list_blocker_courses,
    merge_growth_hormone_courses,
)
from trajecta_models.history import EMPTY_SERIES, Series
from trajecta_models.references.growth import GrowthReference


class PubertyAges(NamedTuple):
    """Ages in years."""

    earliest_onset: float
    latest_onset: float
    earliest_final_height: float
    typical_final_height: float
    spurt_years: float  # from the onset to the end of the spurt, which comes later in a boy's puberty


PUBERTY_AGES = {"female": PubertyAges(8, 13, 14, 16, 3.0), "male": PubertyAges(9, 14, 16, 18, 3.5)}


@dataclass(frozen=True)
class GrowthCase(Case):
    thresholds: GrowthThresholds

    @cached_property
    def heights(self) -> list[ScoredHeight]:
        return build_heights(self.record, self.standards, self.timeline)

    @cached_property
    def usable_heights(self) -> list[ScoredHeight]:
        return [height for height in self.heights if height.is_used]

    @cached_property
    def comparable_heights(self) -> list[ScoredHeight]:
        """`usable_heights`, with scores whose differences are changes in growth."""
        return remove_correction_step(self.usable_heights, self.reference, self.history.sex)

    @cached_property
    def reference(self) -> GrowthReference:
        return get_height_reference(self.record, self.standards)

    def get_series(self, measure: str) -> Series:
        """Read `measure` from the record, since the history of another programme's case does not have it."""
        points = collect_series_points(self.record.get_observations(measure), self.timeline, "age_years")
        return Series.of(*zip(*points, strict=True)) if points else EMPTY_SERIES

    @cached_property
    def puberty(self) -> PubertyOnset:
        return find_puberty_onset(self.history, self.get_series(TANNER_STAGE.name))

    @property
    def puberty_onset(self) -> float:
        return self.puberty.age_years

    @cached_property
    def growth_conditions(self) -> list[str]:
        """The diagnoses in which the standard adult height is invalid. An early puberty counts with no diagnosis."""
        is_early = self.has_origin and self.puberty_onset < PUBERTY_AGES[self.history.sex or "female"].earliest_onset
        return list(dict.fromkeys(list_growth_conditions(self.record) + ["precocious puberty"] * is_early))

    @cached_property
    def hormone_courses(self) -> list[Course]:
        return merge_growth_hormone_courses(self.history)

    @cached_property
    def blocker_courses(self) -> list[Course]:
        """One that is ongoing has an assumed stop, which is after the present."""
        return list_blocker_courses(self.history)

    @cached_property
    def present_age(self) -> float:
        """Today's age, or the age at the last visit if visits have no dates. A CF history lacks the heights."""
        return max([self.history.origin_time or 0, *(height.age_years for height in self.usable_heights[-1:])])

    def is_during(self, courses: list[Course]) -> bool:
        return any(start <= self.present_age < stop for start, stop in courses)

    @property
    def is_on_hormone(self) -> bool:
        return self.is_during(self.hormone_courses)

    @property
    def held_out_ids(self) -> set[int]:
        return {height.observation.id for height in self.heights if height.is_held_out}
