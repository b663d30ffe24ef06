"""Normalisation of cell text, and vocabularies for missing values, booleans, sexes, measures, events and programmes."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from trajecta.catalogue import EVENTS, MEASURES, PATIENT_FIELDS, PROGRAMMES, VALUE_QUALIFIERS
from trajecta.core.errors import TrajectaError
from trajecta.tabular.options import IGNORE, AmbiguousColumnError
from trajecta.tabular.workbooks import NumericCell
from trajecta.tabular.writing import unescape_formula

_MISSING = re.compile(
    r"[-–—.?*]*|(#?n[/.]?a|<na>|nan|nat|null|\\n|none|nil|n[/.]?d|n/?k|unk|unknown|missing|\(?blank\)?"
    r"|not (done|known|available|recorded|measured|applicable|asked|performed|taken)"
    # The missing data codes of REDCap and HL7, and the special missing values of SAS and Stata.
    r"|ni|nask|asku|navu?|msk|\.[a-z_]|[/ ]+)\.?",
    re.I,
)
_NUMERIC_CODE = re.compile(r"[-+]?\d+([.,]\d+)?")


def normalize_key(text: str) -> str:
    """Return a key for a header or word that ignores case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold().replace("%", "pct"))


def clean_text(cell: str) -> str:
    return unescape_formula(unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip(" \t\n\0\u200b")).strip()


def normalize_cell(cell: str) -> str:
    """Normalise a number, date or category cell. Return "" for a missing-value marker."""
    if type(cell) is NumericCell:
        return f"{cell}0"  # 1.234 could also be read with a thousands separator
    if cell.isascii() and cell[:1].isdigit() and cell[-1].isdigit():
        return cell
    cell = unicodedata.normalize("NFKC", cell).strip(" \t\n\0\u200b")
    return "" if not cell[:1].isdigit() and _MISSING.fullmatch(cell) else cell


def normalize_code(cell: str) -> str:
    """Normalise a cell for lookup. The numbers -99, 9.9 and 99 stay distinct, as do <0.1 and 0.1."""
    if _NUMERIC_CODE.fullmatch(cell):
        return f"{float(cell.replace(',', '.')):.15g}"
    key = normalize_key(cell)
    return key if key and not cell.startswith(("<", ">")) else cell.replace(" ", "").casefold()


def _build_vocabulary(**spellings: str | Iterable[str]) -> dict[str, str]:
    """Index each meaning by the code of its name and of its spellings. A string holds comma-separated spellings."""
    lists = {meaning: words.split(",") if isinstance(words, str) else words for meaning, words in spellings.items()}
    return {normalize_code(word): meaning for meaning, words in lists.items() for word in (meaning, *words)}


BOOLEANS = _build_vocabulary(yes="y,true,t,1,present,ja,oui", no="n,false,f,0,absent,nein,non")
_CHOICE_FIELDS = [field for field in PATIENT_FIELDS.values() if field.choices]
FIELD_CHOICES = {f.name: _build_vocabulary(**{**f.choices, IGNORE: f.unknown_spellings}) for f in _CHOICE_FIELDS}
QUALIFIER_CHOICES = {
    name: _build_vocabulary(**{choice: qualifier.spellings.get(choice, ()) for choice in qualifier.choices})
    for name, qualifier in VALUE_QUALIFIERS.items()
}
PROGRAMME_NAMES = _build_vocabulary(**{name: [programme.label] for name, programme in PROGRAMMES.items()})
# The measure of each code, and the qualifiers that the code implies.
LOINC_CODES = {normalize_key(code): (name, dict[str, Any]()) for name in MEASURES for code in MEASURES[name].loinc}
LOINC_CODES |= {
    normalize_key(code): (name, {qualifier: choice})
    for name, measure in MEASURES.items()
    for qualifier, codes in measure.qualifier_loinc.items()
    for choice, code in codes.items()
}
DRUG_NAMES = {normalize_key(drug) for kind in EVENTS.values() for drug in kind.drug_names}
EVENT_NAMES = _build_vocabulary(**{k.name: (k.label, *k.spellings, *k.drug_names) for k in EVENTS.values()})
STATUSES = _build_vocabulary(
    final="final result,final report,complete,completed,done,resulted,verified,auth (verified),validated,authorised,"
    "authorized,approved,signed,released,reported,reviewed,valid,ok,good,accepted,acceptable,usable,current,active,"
    "stopped,normal,abnormal,high,low,endbefund,validiert,validé,validado,validato,definitief",
    corrected="correction,corrected result,amended,modified,revised,edited,edited result - final",
    preliminary="prelim,preliminary result,provisional,interim,partial,unverified,pending,in progress",
    retracted="entered in error,in error,error,erroneous,wrong patient,cancelled,canceled,deleted,void,voided,"
    "invalid,invalidated,rejected,unacceptable,not acceptable,unusable,superseded,"
    "storniert,ungültig,annulé,anulado,cancelado,annullato,geannuleerd",
)
# The numbers are OMOP's operator concepts.
COMPARATORS = _build_vocabulary(
    LT="less than,less,below,undetectable,not detected,below detection limit,blq,bql,bdl,4171756",
    LE="lte,less than or equal to,4171754",
    GT="greater than,greater,more than,above,4172704",
    GE="gte,greater than or equal to,4171755",
    EQ="equal,equals,equal to,exact,4172703",
)
COMPARATOR_SYMBOLS = {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": ""}
BRONCHODILATOR_PHASES = QUALIFIER_CHOICES.get("bronchodilator", {})
MEANING_LABELS = {
    "final": "A valid result",
    "corrected": "A correction of another row",
    "preliminary": "A preliminary result",
    "retracted": "Cancelled or invalid: do not store it",
}
MEANING_LABELS |= {"LT": "Less than", "LE": "At most", "GT": "Greater than", "GE": "At least", "EQ": "An exact value"}
MEANING_LABELS |= {choice: label for item in VALUE_QUALIFIERS.values() for choice, label in item.choices.items()}
WILDCARD_CODE = "*"  # in a column's codes, matches any unknown word


def decode_cell(cell: str, codes: Mapping[str, str]) -> str:
    """Replace a coded cell with its meaning. The codes yes and no match every spelling, and "*" is yes."""
    code = normalize_code(cell.strip())
    code = "yes" if code == WILDCARD_CODE else code
    meaning = codes.get(code, codes.get(BOOLEANS.get(code, ""), cell))
    return "" if meaning == IGNORE else meaning


def parse_codes(codes: str | None) -> dict[str, str]:
    pairs = [re.fullmatch(r"(.+?)=(.*)", pair.strip()) for pair in (codes or "").split(",") if pair.strip()]
    if not all(pairs):
        raise TrajectaError(f"The codes {codes!r} are not in the form CODE=MEANING,CODE=MEANING.")
    return {normalize_code(pair[1].strip()): pair[2].strip() for pair in pairs if pair}


def parse_category(cell: str, vocabulary: Mapping[str, str], codes: Mapping[str, str]) -> str | None:
    word = codes.get(normalize_code(cell), cell)
    meaning = None if word.startswith(("-", "<", ">")) else vocabulary.get(normalize_code(word))
    if IGNORE in (word, meaning):
        return None
    if meaning is None:
        valid_meanings = [meaning for meaning in dict.fromkeys(vocabulary.values()) if meaning != IGNORE]
        raise ValueError(f"{word[:40]!r} is not one of {', '.join(valid_meanings)}")
    return meaning


def parse_programme_names(cell: str, codes: Mapping[str, str]) -> list[str]:
    if cell.lower() == "none":
        return ["none"]
    parts = filter(None, map(str.strip, re.split(r"[;,|+/]| and ", normalize_cell(cell))))
    return [name for part in parts if (name := parse_category(part, PROGRAMME_NAMES, codes))]


def check_numeric_codes(cells: Collection[str], vocabulary: Mapping[str, str]) -> None:
    """Raise AmbiguousColumnError for numeric codes, which differ by registry: 1 can be male or female."""
    used_codes = {normalize_code(cell) for cell in cells if cell}
    if not used_codes or not all(code.isdigit() for code in used_codes):
        return
    if vocabulary is FIELD_CHOICES["sex"]:
        low, high = ("1", "2") if "2" in used_codes and "0" not in used_codes else ("0", "1")
        meanings = [("female", "male"), ("male", "female")]
    elif vocabulary is BOOLEANS and "0" not in used_codes and {"1", "2"} <= used_codes:
        low, high, meanings = "1", "2", [("yes", "no"), ("no", "yes")]
    else:
        return
    answers = {f"{low}={a},{high}={b}": f"{low} is {a}, {high} is {b}" for a, b in meanings}
    text = f"The values are the codes {', '.join(sorted(used_codes)[:6])}. What do they stand for?"
    raise AmbiguousColumnError("codes", text, answers)
