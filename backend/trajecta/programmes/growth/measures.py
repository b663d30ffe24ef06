"""The data of the growth programme: measures, codes, file headers, fields, events and membership."""

from dataclasses import replace

from trajecta.core import declarations
from trajecta.core.declarations import (
    OPTIONAL_COLUMN,
    UNIT_SUFFIX,
    AgeMinimum,
    EventKind,
    FileFormat,
    Measure,
    PatientField,
)
from trajecta.programmes.growth import maturity_text
from trajecta.programmes.growth.terminology import TERMINOLOGY
from trajecta.programmes.growth.weight_measures import WEIGHT

_MAX_HEIGHT_INCHES = 84


def infer_height_unit(median: float, maximum: float) -> str | None:
    return "cm" if maximum > _MAX_HEIGHT_INCHES and HEIGHT.min_value <= median <= HEIGHT.max_value else None


POSITION = declarations.ValueQualifier(
    "position",
    "Standing or lying",
    description="Of the height. By default lying under 2 years, and standing from then.",
    choices={"standing": "Standing", "lying": "Lying"},
    spellings={
        "standing": ("stand", "stood", "upright", "erect", "standing height", "stadiometer"),
        "lying": ("lying down", "supine", "recumbent", "length", "recumbent length", "supine length", "lie", "laying"),
    },
    header_patterns={"(body|measuring)?(position|posture|method)|(standing(or)?lying|lying(or)?standing)": None},
    keyword_patterns={"lying": "lying|supine|recumbent"},
)

HEIGHT: Measure = Measure(
    "height_cm", "Height", "cm", 20, 260,
    usual_range=((0, 43, 57), (1, 66, 84), (2, 76, 98), (5, 93, 125), (10, 117, 161), (16, 141, 198), (120, 138, 202)),
    category="vital-signs", loinc=("8302-2", "8306-3", "8308-9", "3137-7"),
    qualifiers=(POSITION,), qualifier_loinc={POSITION.name: {"standing": "8308-9", "lying": "8306-3"}},
    # The US survey inch is 2 ppm longer. One factor for both keeps a height equal in either unit.
    units={"cm": 1, "m": 100, "mm": 0.1, "[in_i]": 2.54, "[in_us]": 2.54, "[ft_i]": 30.48},
    suspected_unit_factors={"metres": 100, "millimetres": 0.1},
    age_minimum=AgeMinimum(age_years=2, min_value=45, hint="Was it given as inches?"),
    file_format=FileFormat(
        header_pattern=f"((standing|body|patient)?(height|ht|stature)|bodylength){UNIT_SUFFIX}",
        unit_patterns={
            "cm": "cms?|centimet(er|re)s?|cmkg|metric",
            "m": "m|met(er|re)s?",
            "mm": "mm|millimet(er|re)s?",
            "in": 'in|ini|inus|ins|inch(es)?|"|in(ches)?lbs?|imperial',
            "ft": "ft|fti|feet|foot",
        },
        infer_unit=infer_height_unit, has_replicates=True,
        other_quantity_words=("sitting",), same_quantity_words=("standing",),
    ),
)  # fmt: skip

BONE_AGE = Measure(
    "bone_age_years", "Bone age", "years", 0, 20, loinc=("85151-9",), units={"a": 1, "mo": 1 / 12},
    has_default_unit=True, suspected_unit_factors={"months": 1 / 12},
    parse_text=maturity_text.parse_bone_age, text_example="11y 6m",
    file_format=replace(OPTIONAL_COLUMN, header_pattern=f"(xr|xray)?(bone|skeletal)age(gp|tw[23])?{UNIT_SUFFIX}"),
)  # fmt: skip
TANNER_STAGE = Measure(
    "tanner_stage", "Tanner stage", "", 1, 5, is_integer=True, has_default_unit=True,
    parse_text=maturity_text.parse_tanner_stage, text_example="B2",
    file_format=replace(
        OPTIONAL_COLUMN,
        header_pattern="tanner(stage|score)?(b|g|breasts?|genital(ia|s)?)?(stage)?|(pubertal|puberty|breast|genital)stage",
    ),
)  # fmt: skip
IGF1 = Measure(
    "igf1_sds", "IGF-1", "SDS", -10, 10, category="laboratory", usual_range=((0, -5, 4),),
    loinc=("73561-3",), confusable_loinc={"2484-4": "the IGF-1 concentration"},
    units={"{SDS}": 1, "{Zscore}": 1, "{SD}": 1}, has_default_unit=True,
    file_format=replace(
        OPTIONAL_COLUMN, header_pattern="igf[1i](sds?|z|zscore|sdscore)", unit_patterns={"SDS": "sds?|z-?(score)?"}
    ),
)  # fmt: skip

ADULT_AGE_YEARS = 20

INPUTS = declarations.ProgrammeInputs(
    terminology=TERMINOLOGY,
    measures=(HEIGHT,),
    shared_measures=(WEIGHT, BONE_AGE, TANNER_STAGE, IGF1),
    patient_fields=(
        PatientField(
            "mother_height_cm", "Mother's height", "number", position=5, marks_patient_sheet=False,
            description="In cm.", limits=(100, 230), units=HEIGHT.units,
            file_format=FileFormat(
                header_pattern=f"(mothers?|maternal)height{UNIT_SUFFIX}", infer_unit=infer_height_unit
            ),
        ),
        PatientField(
            "father_height_cm", "Father's height", "number", position=6, marks_patient_sheet=False,
            description="In cm.", limits=(100, 240), units=HEIGHT.units,
            file_format=FileFormat(
                header_pattern=f"(fathers?|paternal)height{UNIT_SUFFIX}", infer_unit=infer_height_unit
            ),
        ),
        PatientField(
            "gestation_weeks", "Weeks of gestation at birth", "number", position=1001, marks_patient_sheet=False,
            description="In weeks, such as 27 or 27+3.", limits=(21, 45), units={"wk": 1, "d": 1 / 7},
            parse_text=maturity_text.parse_gestation,
            file_format=replace(
                OPTIONAL_COLUMN,
                header_pattern="(birth)?(gestation(al)?(age)?|gestage)(atbirth)?(in)?(weeks|wks?)?"
                "|ga(atbirth|(atbirth)?(weeks|wks?))|weeks(of)?gestation",
            ),
        ),
    ),
    events=(
        EventKind(
            "growth_hormone", "Growth hormone", is_treatment=True, course="until_next", dose_limits=(0.07, 1),
            spellings=("gh", "rhgh", "somatropin"), stop_header_prefixes=("gh", "growthhormone"),
        ),
        EventKind("puberty", "Start of puberty", spellings=("puberty onset",)),
        EventKind(
            "puberty_blocker", "Puberty blocker", is_treatment=True, detail_label="Drug", course="until_next",
            spellings=("puberty blockers", "blocker", "pubertal suppression", "puberty suppression"),
            stop_header_prefixes=("pubertyblocker", "blocker"), is_incidental=True,
        ),
        EventKind("menarche", "Menarche", spellings=("first period", "first menses"), is_incidental=True),
    ),
    membership=declarations.MembershipRule(measures=(HEIGHT.name,), max_age_years=ADULT_AGE_YEARS),
)  # fmt: skip
