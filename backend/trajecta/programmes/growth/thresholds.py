"""The thresholds of the growth rules."""

from dataclasses import dataclass

from trajecta.programmes.formatting import format_number
from trajecta.programmes.thresholds import Thresholds, declare_threshold


# fmt: off
@dataclass(frozen=True)
class GrowthThresholds(Thresholds):
    ORDERED_PAIRS = (("doubtful_sds", "unfitted_sds"),)

    growth_overdue_months: float = declare_threshold(8, "Overdue after", "months", 1, 36, confirm=True)
    doubtful_sds: float = declare_threshold(4, "Ask to confirm a height beyond", "SDS", 2, 8)
    doubtful_fall_cm: float = declare_threshold(2, "Ask to confirm a fall of more than", "cm", 0.5, 10)
    unfitted_sds: float = declare_threshold(
        8, "An unconfirmed height stays out of fits beyond", "SDS", 4, 15, refits=True)
    velocity_months: float = declare_threshold(6, "Velocity needs at least", "months", 3, 24)
    target_range_cm: float = declare_threshold(8.5, "Target height: range either way", "cm", 1, 15)
    short_sds: float = declare_threshold(-2, "Short: under", "SDS", -5, 0)
    faltering_sds: float = declare_threshold(1, "Faltering: a fall of", "SDS", 0.2, 3)
    faltering_sds_per_year: float = declare_threshold(0.5, "Faltering: a fall in one year of more than", "SDS", 0.2, 3)
    below_target_sds: float = declare_threshold(2, "Below target height: by more than", "SDS", 1, 4)
    acceleration_sds: float = declare_threshold(1, "Accelerated growth: a rise of", "SDS", 0.3, 3)
    low_velocity_cm_per_year: float = declare_threshold(4, "Low velocity: under", "cm a year", 1, 8)
    treatment_fall_sds: float = declare_threshold(
        0.3, "Failing on growth hormone: a fall in one year of", "SDS", 0.1, 2)
    poor_response_sds: float = declare_threshold(0.5, "Poor response: a first-year gain under", "SDS", 0.1, 1.5)
    high_igf1_sds: float = declare_threshold(2, "High IGF-1 on growth hormone: over", "SDS", 1, 4, confirm=True)
    response_earliest_months: float = declare_threshold(9, "First-year height: from", "months", 6, 12)
    response_latest_months: float = declare_threshold(15, "First-year height: up to", "months", 12, 24)

    def format_sds(self, sds: float) -> str:
        limits = [sign * limit for limit in (self.doubtful_sds, self.unfitted_sds) for sign in (1, -1)]
        return format_number(sds, 2, self.short_sds, *limits, signed=True)
# fmt: on
