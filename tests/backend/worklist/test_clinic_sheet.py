"""Matching pasted text to patients."""

import pytest

from trajecta.core.errors import InvalidInputError
from trajecta.worklist.clinic_sheet import KnownPatient, match_pasted_text

NAMES = {"17": "Ann Lee", "230": "Bob Ray", "H100": "Cy Fox"}
# Every number up to 300 is an id, so that a row number or an age matches some patient.
IDS = [*map(str, range(1, 301)), "H100", "H200", "40017", "40018", "Lee, A", "Zoë 3"]


def match_text(text):
    return match_pasted_text(text, lambda texts: {t: KnownPatient(t, NAMES.get(t)) for t in texts if t in IDS})


@pytest.mark.parametrize(
    ("text", "expected_ids", "expected_unmatched"),
    [
        ("H200\nH100\n\nH200", ["H200", "H100"], []),
        ("H100, H200, H999", ["H100", "H200"], [(1, "H999")]),
        ("5 6\n7\t8", ["5", "6", "7", "8"], []),
        ("Lee, A\nZoe\u0308 3\n\ufeffH100", ["Lee, A", "Zoë 3", "H100"], []),
        (
            "1\t09:00\t17\tLEE, Ann\t42\n2\t09:20\t230\tRay Bob\t8\n3\t09:40\t999\tDi Oak\t61",
            ["17", "230"],
            [(3, "999")],
        ),
        ("Age\tHosp No\tName\n42\t55\tEd Yew\n8\t56\tFay Elm", ["55", "56"], []),
        ("1\t40017\tEd Yew\t42\n2\t40018\tFay Elm\t8\n3\t40019\tDi Oak\t9", ["40017", "40018"], [(3, "40019")]),
        ('H100,"Fox, Cy",2001-02-03\nH999,"Oak, Di",2003-04-05', ["H100"], [(2, "H999")]),
        ("09:00 Cy Fox H100\n09:20 Mary Ann Lee H200\n09:40 Di Oak 3/4/2005", ["H100", "H200"], [(3, None)]),
        ("09:00\tH100\tCy Fox\t42", ["H100"], []),
        ("Tuesday clinic\nMRN\tName\nH100\tCy Fox", ["H100"], [(1, None)]),
        ("1\t90001\tEd Yew\n2\t90002\tFay Elm", [], [(1, "90001"), (2, "90002")]),
        ("1 H100\n2 H200", ["H100", "H200"], []),
        ("40017\t12\n40018\t9\n40019\t7", ["40017", "40018"], [(3, "40019")]),
        ("H100, Cy Fox, 12", ["H100"], []),
        ("H100, 12, H200", ["H100", "12", "H200"], []),
        ("09:00\tEd Yew\t45\tRX 9921\n09:20\tFay Elm\t33\t943 476 5919", [], [(1, None), (2, None)]),
        ('Slot\tMRN\tName\tAge\n1\tH100\t"Cy\nFox"\t42\n2\tH999\tDi Oak\t8', ["H100"], [(3, "H999")]),
        ('H100;"Bring ""diary""\r\nin week\r\n12";09:00\r\nH200;none;09:20', ["H100", "H200"], []),
        ('09:00\tH100\t"\n09:20\tH200\t"', ["H100", "H200"], []),
        ('"09:00 Cy Fox H100\n09:20 Ann Lee H200"', ["H100", "H200"], []),
        ("", [], []),
    ],
)
def test_only_the_id_column_is_matched(text, expected_ids, expected_unmatched):
    assert match_text(text) == (expected_ids, expected_unmatched)


def test_two_possible_id_columns_are_refused():
    with pytest.raises(InvalidInputError, match="more than one column"):
        match_text("55\tEd Yew\t42\n56\tFay Elm\t8")
