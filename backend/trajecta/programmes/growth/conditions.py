"""Diagnoses that change growth, and the height reference that applies to a child."""

import functools
import re
from dataclasses import replace

from trajecta.programmes.standards import Standards
from trajecta.records.record import Record, cache_on_record
from trajecta.records.state import get_diagnoses
from trajecta_models.height.covariates import Condition
from trajecta_models.references.gestation import get_correction_years
from trajecta_models.references.growth import GrowthReference

FINAL_HEIGHT_AGE_YEARS = 18

# Names and ICD-10 codes. Septo-optic and bronchopulmonary dysplasia are not skeletal, so "dysplasia" alone is not here.
_GROWTH_CONDITIONS = {
    "Turner syndrome": re.compile(r"turner|\b45[, ]*x[0o]?\b|monosomy x|\bq96", re.I),
    "skeletal dysplasia": re.compile(
        r"(skeletal|bone|physeal|diastrophic)[\W_]*dysplas|chondr(o|odys)plas|dyschondrosteosis|l[eé]ri[\W_]*weill"
        r"|osteogenesis imperfecta|\bq7[78]",
        re.I,
    ),
    "precocious puberty": re.compile(r"precocious|pubertas pra?ecox|\bcpp\b|\be30\.?1", re.I),
    "congenital adrenal hyperplasia": re.compile(
        r"adrenal[\W_]*hyperplas|adrenogenital|\b(nc)?cah\b|\b(21|11)[\W_]*(beta|β)?[\W_]*(hydroxylase|ohd?\b)|\be25",
        re.I,
    ),
    # Not "down" inside a phrase such as "catch-down growth".
    "Down syndrome": re.compile(
        r"down['’]?s?[\W_]*syndrom|\bdown['’]?s\b|^down$|trisomy[\W_]*21|\bt21\b|\bq90", re.I | re.M
    ),
    "Noonan syndrome": re.compile(r"noonan", re.I),
    "Prader-Willi syndrome": re.compile(r"prader[\W_]*(labhart[\W_]*)?willi|\bpws\b|\bq87\.?11", re.I),
    "Silver-Russell syndrome": re.compile(r"silver[\W_]*russel|russell?[\W_]*silver|\bsrs\b", re.I),
    "a syndrome with short stature": re.compile(r"\bq87\.?1|\bshox\b", re.I),
    "Marfan syndrome": re.compile(r"marfan|\bq87\.?4", re.I),
}
EARLY_MATURATION = ("precocious puberty", "congenital adrenal hyperplasia")
# Each of these covers several diagnoses, so a reference for one of them does not serve the others.
_CONDITION_GROUPS = ("skeletal dysplasia", "a syndrome with short stature")
# The diagnoses that change the response to growth hormone, most specific first.
_INDICATIONS: dict[Condition, re.Pattern[str]] = {
    "turner": _GROWTH_CONDITIONS["Turner syndrome"],
    "deficiency": re.compile(
        r"(growth[\W_]*hormone|\bgh|somatotropin|pituitary[\W_]*hormones?)[\W_]*(deficien|insufficien)|\b(i?gh|[mc]ph)d\b"
        r"|hypopituitar|\be23\.?0",
        re.I,
    ),
    "small_for_gestational_age": re.compile(r"small[\W_]*for[\W_]*(gestation|dates)|\bsga\b|\bp05\.?1", re.I),
    "idiopathic_short_stature": re.compile(r"(idiopathic|familial)[\W_]*short|\b[if]ss\b", re.I),
}
_UNCONFIRMED = re.compile(
    r"\?|\b(suspect\w*|possibl[ey]|probabl[ey]|likely|query|rule out|r/o|exclud\w+|differential|family|mother|father"
    r"|sibling|screen\w*|not?|non|negative|ruled out)\b",
    re.I,
)
# Only a negation next to the condition's name counts. "Rule out Turner" and "Turner not excluded" leave it possible.
_NEGATED_CONDITION = re.compile(
    r"\b(not?|no (evidence|features|signs) of|negative for) +({0})"
    r"|({0})[\w'’]*([ :(-]+(syndrome|deficiency|screen|was|is|has been))*[ :(-]+(excluded|ruled out|negative)"
    r"(?= *($|[(),;.]|by |on ))".format("|".join(pattern.pattern for pattern in _GROWTH_CONDITIONS.values())),
    re.I | re.M,
)


def list_growth_conditions(record: Record) -> list[str]:
    """Return the names of the conditions, confirmed or suspected, in which the standard adult height is invalid."""
    text = _NEGATED_CONDITION.sub("", "\n".join(get_diagnoses(record)))
    return [name for name, pattern in _GROWTH_CONDITIONS.items() if pattern.search(text)] if text else []


def _join_confirmed_diagnoses(record: Record) -> str:
    """Drop each clause that doubts or denies its diagnosis."""
    clauses = (clause for diagnosis in get_diagnoses(record) for clause in diagnosis.split(";"))
    return "\n".join(clause.strip() for clause in clauses if not _UNCONFIRMED.search(clause))


def find_hormone_indication(record: Record) -> Condition | None:
    text = _join_confirmed_diagnoses(record)
    return next((name for name, pattern in _INDICATIONS.items() if pattern.search(text)), None) if text else None


@functools.cache
def _compile_reference_name(name: str) -> re.Pattern[str]:
    """A reference that is named for a syndrome also serves its other names and its ICD-10 code."""
    specific = (pattern for condition, pattern in _GROWTH_CONDITIONS.items() if condition not in _CONDITION_GROUPS)
    words = r"[\W_]+".join(re.findall(r"[^\W_]+", name))
    return next((pattern for pattern in specific if pattern.search(name)), None) or re.compile(rf"\b{words}\b", re.I)


def find_condition_reference(record: Record, standards: Standards) -> GrowthReference | None:
    """Return the clinic's reference for a confirmed diagnosis, if it covers the child's sex and latest height."""
    if not standards.condition_references or not (text := _join_confirmed_diagnoses(record)):
        return None
    ages = (record.timeline.get_years(height.time, "age_years") for height in record.get_observations("height_cm"))
    latest_age = max((age for age in ages if age is not None), default=0.0)
    # The longest name is the most specific.
    for name, reference in sorted(standards.condition_references.items(), key=lambda item: -len(item[0])):
        age = (
            min(latest_age, reference.max_age_years)
            if reference.max_age_years >= FINAL_HEIGHT_AGE_YEARS
            else latest_age
        )
        if _compile_reference_name(name).search(text) and reference.get_table_names(record.details.sex, age) != [None]:
            return reference
    return None


@cache_on_record
def get_height_reference(record: Record, standards: Standards) -> GrowthReference:
    """Return the reference for this child's diagnosis, or else the clinic's, corrected for a preterm birth."""
    reference = find_condition_reference(record, standards) or standards.growth
    correction_years = get_correction_years(record.details.gestation_weeks)
    return replace(reference, correction_years=correction_years) if correction_years else reference
