"""Compare and format numbers, so that a rounded number never contradicts its flag."""

from trajecta.records.rows import ReportedTime
from trajecta_models.history import DAYS_PER_YEAR

# A fall from 72 to 64.8 is 10%, but slightly less in floating point.
COMPARISON_TOLERANCE = 1e-9
# Calendar months differ: three of them can be 89 days, and four can be 123.
CALENDAR_TOLERANCE_YEARS = 2.5 / DAYS_PER_YEAR
ORIGIN_NAMES = {"age_years": "birth date", "years_since_surgery": "surgery date"}


def is_at_least(value: float, threshold: float) -> bool:
    return value >= threshold - COMPARISON_TOLERANCE


def to_min_years(months: float) -> float:
    return months / 12 - CALENDAR_TOLERANCE_YEARS


def to_max_years(months: float) -> float:
    return months / 12 + CALENDAR_TOLERANCE_YEARS


def format_number(value: float, decimals: int, *thresholds: float, signed: bool = False) -> str:
    """Format `value`, with extra decimals if rounding would move it onto or across one of `thresholds`."""

    def get_sides(number: float) -> list[tuple[bool, bool]]:
        return [(is_at_least(number, threshold), is_at_least(threshold, number)) for threshold in near_thresholds]

    near_thresholds = [threshold for threshold in thresholds if abs(value - threshold) <= 10**-decimals]
    while near_thresholds and decimals < 9 and get_sides(round(value, decimals)) != get_sides(value):
        decimals += 1
    return f"{value:{'+' if signed else ''}z.{decimals}f}".replace("-", "−")


def format_probability(probability: float, *percent_thresholds: float) -> str:
    """Format `probability` as a percentage, never 0% or 100%, since no forecast is certain."""
    if not 0.01 <= probability <= 0.99:
        return "under 1%" if probability < 0.01 else "over 99%"
    return f"{format_number(100 * probability, 0, *percent_thresholds)}%"


def format_reported_time(reported_time: ReportedTime) -> str:
    date, age, years_since_surgery = reported_time
    if date:
        return f"on {date}"
    return f"{years_since_surgery:g} years after surgery" if age is None else f"at age {age:g}"
