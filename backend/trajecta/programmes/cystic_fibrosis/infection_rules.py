"""The rules on respiratory cultures, and what the trajectory shows of them."""

from collections.abc import Sequence
from typing import Any

from trajecta.programmes.common_rules import OVERDUE
from trajecta.programmes.cystic_fibrosis import cultures as infection
from trajecta.programmes.cystic_fibrosis.case import CfCase
from trajecta.programmes.cystic_fibrosis.culture_text import parse_culture
from trajecta.programmes.cystic_fibrosis.cultures import FLAGGED_GROUPS, YEAR_LIMIT, Acquisition, Culture
from trajecta.programmes.findings import Forecasts, Rule, RuleResult
from trajecta.programmes.formatting import format_number, format_reported_time
from trajecta.programmes.results import report_clear, report_inapplicable, report_missing, report_past, report_raised

# Eradication or segregation should not wait for the next routine visit.
URGENT_GROUPS = ("pseudomonas", "burkholderia")
ERADICATION_YEARS = 0.25


def _get_last_routine(case: CfCase) -> Culture | None:
    return next((culture for culture in reversed(case.cultures) if culture.is_routine), None)


def _count_months_since(case: CfCase, culture: Culture) -> float:
    return 12 * ((case.history.origin_time or culture.time) - culture.time)


def _describe_culture_gap(case: CfCase) -> str | None:
    """Return why the cultures cannot exclude an infection now, or None if they can."""
    if any(case.get_years(item.time) is None for item in infection.list_culture_results(case.record)):
        return "A culture cannot be compared with the patient's other values, since the birth date is missing."
    if (last := _get_last_routine(case)) is None:
        return f"No {'routine ' * bool(case.cultures)}respiratory culture is recorded."
    if _count_months_since(case, last) > case.thresholds.cf_overdue_months:
        return f"There is no recent culture: the last routine one was {case.format_time(last.time)}."
    return None


def _describe_acquisition(case: CfCase, acquisition: Acquisition) -> str:
    organism, culture, is_first = acquisition
    text = f"{organism.name} grew {'for the first time' if is_first else 'again'} {case.format_time(culture.time)}"
    if culture is case.cultures[0]:
        text = f"{organism.name} grew in the first recorded culture, {case.format_time(culture.time)}"
    negative_count = infection.count_negatives_since(case.cultures, organism.group)
    if negative_count:
        return f"{text}. Cultures in {negative_count} later month{'s' * (negative_count > 1)} were negative for it."
    return f"{text}."


def _is_chronic(case: CfCase) -> bool:
    """Classify at the last routine culture, so that a lack of cultures ends no infection."""
    last = _get_last_routine(case)
    return last is not None and infection.classify_pseudomonas(case.cultures, last.time) == "chronic"


def _list_recent_acquisitions(case: CfCase) -> list[Acquisition]:
    """Return those of the year before the last culture, except a P. aeruginosa that has become chronic."""
    acquisitions = filter(None, (infection.find_latest_acquisition(case.cultures, group) for group in FLAGGED_GROUPS))
    pseudomonas_years = ERADICATION_YEARS if _is_chronic(case) else YEAR_LIMIT
    return [
        item
        for item in acquisitions
        if case.cultures[-1].time - item.culture.time
        < (pseudomonas_years if item.organism.group == "pseudomonas" else YEAR_LIMIT)
    ]


def _describe_untimed_organisms(case: CfCase) -> list[str]:
    return [
        f"{organism.name} grew {format_reported_time(item.time)}. Add the birth date to tell whether it is new."
        for item in infection.list_culture_results(case.record)
        if case.get_years(item.time) is None
        for organism in parse_culture(item.text or "").organisms
        if organism.group in FLAGGED_GROUPS
    ]


def _evaluate_new_organism(case: CfCase, _: Forecasts) -> RuleResult:
    cultures, recent, untimed = case.cultures, _list_recent_acquisitions(case), _describe_untimed_organisms(case)
    negative_counts = {item: infection.count_negatives_since(cultures, item.organism.group) for item in recent}
    active = [item for item in recent if negative_counts[item] < infection.CLEARANCE_CULTURE_COUNT]
    if active or untimed:
        is_urgent = any(item.organism.group in URGENT_GROUPS and not negative_counts[item] for item in active)
        onsets = {item.organism.group: item.culture.time for item in active}
        reason = " ".join([*(_describe_acquisition(case, item) for item in active), *untimed[-1:]])
        magnitudes = (*(onsets.get(group, -1) for group in FLAGGED_GROUPS), len(untimed))
        return report_raised(reason, *magnitudes, severity="urgent" if is_urgent else None)
    if gap := _describe_culture_gap(case):
        return report_missing(gap)
    last = cultures[-1]
    if names := [organism.name for organism in last.organisms if organism.group == "unrecognised"]:
        grown = f"The culture {case.format_time(last.time)} grew {', '.join(names)}"
        return report_missing(f"{grown}, which is not a name that these rules know. Read the report.")
    if recent:
        return report_past(" ".join(_describe_acquisition(case, item) for item in recent))
    last_year = [culture for culture in cultures if last.time - culture.time < YEAR_LIMIT]
    known = dict.fromkeys(o.name for culture in last_year for o in culture.organisms if o.group in FLAGGED_GROUPS)
    reason = f"Nothing new grew in the year to the culture {case.format_time(last.time)}."
    reason += f" Already known: {', '.join(known)}." * bool(known)
    has_ntm_culture = any(culture.has("ntm") or culture.excludes("ntm") for culture in last_year)
    return report_clear(reason + " No mycobacterial culture is recorded in that year." * (not has_ntm_culture))


def _describe_months(cultures: Sequence[Culture], time: float) -> str:
    positive_count, sampled_count = infection.count_pseudomonas_months(cultures, time)
    return f"{positive_count} of {sampled_count} sampled month{'s' * (sampled_count > 1)}"


def _evaluate_chronic_pseudomonas(case: CfCase, _: Forecasts) -> RuleResult:
    cultures, last, gap = case.cultures, _get_last_routine(case), _describe_culture_gap(case)
    if last is None or (gap and not _is_chronic(case)):
        return report_missing(gap or "")
    year_text = f"in the year to the culture {case.format_time(last.time)}"
    reason = f"Pseudomonas aeruginosa grew in {_describe_months(cultures, last.time)} {year_text}."
    if (onset := infection.find_chronic_onset(cultures)) is None:
        is_undecided = infection.count_pseudomonas_months(cultures, last.time) == (1, 1)
        return report_missing(f"{reason} That is too few to tell.") if is_undecided else report_clear(reason)
    if last.time - onset >= YEAR_LIMIT:
        return report_raised(f"{reason} It has been chronic for over a year.", onset, severity="information")
    is_new = any(item.organism.group == "pseudomonas" for item in _list_recent_acquisitions(case))
    return report_raised(reason, onset)._replace(covered_by=("new_organism",) * is_new)


def _evaluate_culture_overdue(case: CfCase, _: Forecasts) -> RuleResult:
    if (last := _get_last_routine(case)) is None:
        return report_inapplicable("It counts from the first recorded routine culture.")
    months, thresholds = _count_months_since(case, last), case.thresholds
    if months <= min(thresholds.cf_overdue_months, thresholds.culture_overdue_months):
        return report_clear(f"The last routine culture was {case.format_time(last.time)}.")
    months_text = format_number(months, 0, thresholds.culture_overdue_months)
    reason = f"No routine culture for {months_text} months, since the one {case.format_time(last.time)}."
    return report_raised(
        reason, last.time, severity=None if months > thresholds.culture_overdue_months else "information"
    )


def describe_infection(case: CfCase) -> dict[str, Any] | None:
    """Return the API's `Infection`, or None if there is no culture."""
    if not case.cultures:
        return None
    last = _get_last_routine(case)
    is_current = last is not None and (_is_chronic(case) or not _describe_culture_gap(case))
    positive_months, sampled_months = infection.count_pseudomonas_months(case.cultures, last.time) if last else (0, 0)
    return {
        "pseudomonas": infection.classify_pseudomonas(case.cultures, last.time) if last and is_current else None,
        "positive_months": positive_months,
        "sampled_months": sampled_months,
        "cultures": [
            {
                "time": culture.time if case.has_origin else None,
                "date": culture.date,
                "is_routine": culture.is_routine,
                "organisms": [organism._asdict() for organism in culture.organisms],
                "not_isolated": [organism.name for organism in culture.excluded],
            }
            for culture in case.cultures
        ],
    }


INFECTION_RULES = (
    Rule(
        "new_organism", "New organism", 8,
        "Pseudomonas aeruginosa, Burkholderia, a mycobacterium or MRSA grows for the first time, or again after a year "
        "or three negative months. The flag ends after three negative months, or a year of further cultures.",
        _evaluate_new_organism, confirm_locally=True,
    ),
    Rule(
        "chronic_pseudomonas", "Chronic Pseudomonas", 4,
        "Pseudomonas aeruginosa grew in over half of the sampled months of the last 12 (Leeds criteria), and in at "
        "least two. It asks for review in its first year.",
        _evaluate_chronic_pseudomonas,
    ),
    Rule(
        "culture_overdue", "Culture overdue", 1, "No routine respiratory culture for {culture_overdue_months} months.",
        _evaluate_culture_overdue, confirm_locally=True, covered_by=(OVERDUE,),
    ),
)  # fmt: skip
