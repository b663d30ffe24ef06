import datetime
import itertools

import pytest

from trajecta.core.errors import InvalidInputError
from trajecta.records.amend import amend_observation
from trajecta.records.change_set import IdSequences, RecordChangeSet
from trajecta.records.follow_up import find_follow_up_end
from trajecta.records.membership import get_memberships
from trajecta.records.reconcile import reconcile_rows
from trajecta.records.record import Record, Write
from trajecta.records.rows import Enrolment, PatientRows, ReportedEvent, ReportedTime, Row, Value

VISIT_TIME = ReportedTime(datetime.date(2024, 3, 1))
BIRTH_DETAILS = {"birth_date": datetime.date(2015, 9, 1)}


class InMemoryPatient:
    def __init__(self):
        self.record, self.ids = Record(1, "P1", revision=1), IdSequences()

    def report_rows(self, *rows, source="registry", channel="import"):
        numbered_rows = [row._replace(number=number) for number, row in enumerate(rows)]
        change_set = reconcile_rows(
            self.record, PatientRows.from_rows(numbered_rows), Write(channel, source, "tests"), self.ids
        )
        self.record = change_set.after
        return change_set

    @property
    def values(self):
        return sorted(observation.value for observation in self.record.observations)


def build_height_row(height_cm, time=VISIT_TIME, **kwargs):
    return Row("P1", time, (Value("height_cm", height_cm),), **kwargs)


@pytest.fixture
def patient():
    return InMemoryPatient()


def test_later_file_from_same_source_supersedes_value(patient):
    patient.report_rows(build_height_row(130))
    assert not patient.report_rows(build_height_row(130)).has_new_versions
    assert patient.report_rows(build_height_row(131)).outcomes == {0: "changed"}
    assert patient.values == [131]
    assert [version.value for version in patient.record.observation_versions] == [130, 131]


def test_values_in_one_file_or_from_two_sources_are_all_kept(patient):
    patient.report_rows(build_height_row(130), build_height_row(131))
    patient.report_rows(build_height_row(132), source="school")
    assert patient.values == [130, 131, 132]


def test_value_reported_by_two_sources_is_not_superseded(patient):
    patient.report_rows(build_height_row(130))
    assert patient.report_rows(build_height_row(130), source="school").outcomes == {0: "unchanged"}
    patient.report_rows(build_height_row(131))
    assert patient.values == [130, 131]


def test_withdrawn_value_is_restored_only_by_manual_entry(patient):
    patient.report_rows(build_height_row(130))
    change_set = RecordChangeSet(patient.record, Write("amendment", "clinic", "tests"), patient.ids)
    amend_observation(change_set, 1, status="withdrawn")
    patient.record = change_set.after
    assert (patient.report_rows(build_height_row(130)).outcomes, patient.values) == ({0: "held_back"}, [])
    assert (patient.report_rows(build_height_row(130), channel="entry").outcomes, patient.values) == ({0: "new"}, [130])


@pytest.mark.parametrize(
    ("row", "field", "fragments"),
    [
        (
            build_height_row(130, ReportedTime(datetime.date(2015, 1, 1)), details=BIRTH_DETAILS),
            "date",
            ["2015-01-01", "2015-09-01"],
        ),
        (build_height_row(130, ReportedTime(datetime.date(2999, 1, 1))), "date", ["2999-01-01", "future"]),
        (
            build_height_row(130, VISIT_TIME._replace(age_years=9.7), details=BIRTH_DETAILS),
            "age_years",
            ["9.7", "8.50"],
        ),
        (build_height_row(130, ReportedTime()), "date", ["missing"]),
        (build_height_row(1.32), "height_cm", ["metres", "132"]),
        (build_height_row(1320), "height_cm", ["millimetres", "132"]),
        (build_height_row(25, ReportedTime(age_years=40)), "height_cm", ["age 40"]),
        (Row("P1", VISIT_TIME, (Value("fev1_l", 2450),)), "fev1_l", ["millilitres"]),
        (Row("P1", VISIT_TIME, (Value("fev1_pct", 0.85),)), "fev1_pct", ["fraction"]),
    ],
)
def test_issue_names_field_and_reason(patient, row, field, fragments):
    [issue] = patient.report_rows(row).issues
    assert (issue.field, patient.values) == (field, [])
    assert all(fragment in issue.reason for fragment in fragments)


@pytest.mark.parametrize("age", [8, 9, 8.5, 8.4, 8.498])
def test_a_rounded_age_agrees_with_its_date(patient, age):
    assert (
        patient.report_rows(
            build_height_row(130, ReportedTime(datetime.date(2024, 3, 2), age), details=BIRTH_DETAILS)
        ).issues
        == []
    )


def test_birth_date_after_stored_visit_is_rejected(patient):
    patient.report_rows(build_height_row(130))
    [issue] = patient.report_rows(Row("P1", details={"birth_date": datetime.date(2024, 6, 1)})).issues
    assert issue.field == "birth_date"


def test_inferred_membership_is_independent_of_row_order():
    rows = [build_height_row(130), Row("P1", details=BIRTH_DETAILS), Row("P1", VISIT_TIME, (Value("fev1_pct", 90),))]
    for order in itertools.permutations(rows):
        patient = InMemoryPatient()
        for row in order:
            patient.report_rows(row)
        assert {name: membership.origin for name, membership in get_memberships(patient.record).items()} == {
            "cf": "inferred"
        }


def test_explicit_enrolment_disables_inference(patient):
    patient.report_rows(Row("P1", VISIT_TIME, (Value("fev1_pct", 90),), enrolments=(Enrolment("growth"),)))
    assert list(get_memberships(patient.record)) == ["growth"]


def test_years_since_surgery_distinguish_visits_with_equal_age(patient):
    for years in (0.5, 0.9):
        patient.report_rows(Row("P1", ReportedTime(None, 65, years), (Value("psa_ng_ml", 0.2),)))
    assert patient.values == [0.2, 0.2]


def test_ages_in_whole_years_are_refined_from_dates(patient):
    birth_date = datetime.date(2015, 1, 10)
    dates = [datetime.date(2023, month, 15) for month in (1, 5, 9, 12)]
    patient.report_rows(*(build_height_row(126 + index, ReportedTime(date, 8)) for index, date in enumerate(dates)))
    ages = [
        patient.record.timeline.get_years(observation.time, "age_years") for observation in patient.record.observations
    ]
    assert ages == pytest.approx([(date - birth_date).days / 365.25 for date in dates], abs=0.02)


def test_without_a_birth_date_ages_must_agree_with_each_other(patient):
    patient.report_rows(build_height_row(150, ReportedTime(datetime.date(2024, 1, 1), 12.5)))
    [issue] = patient.report_rows(build_height_row(155, ReportedTime(datetime.date(2025, 1, 1), 20.5))).issues
    assert (issue.field, issue.reason[-4:]) == ("age_years", "13.5")
    assert patient.report_rows(build_height_row(155, ReportedTime(datetime.date(2025, 4, 1), 13))).issues == []


def test_a_corrected_date_does_not_drop_the_only_age(patient):
    patient.report_rows(build_height_row(130, VISIT_TIME._replace(age_years=8.5)))
    change_set = RecordChangeSet(patient.record, Write("amendment", "clinic", "tests"), patient.ids)
    with pytest.raises(InvalidInputError, match="age_years: is needed too"):
        amend_observation(change_set, 1, reported_time=ReportedTime(datetime.date(2024, 1, 3)))


def test_api_duplicate_of_imported_data_adds_one_version(patient):
    row = Row("P1", details=BIRTH_DETAILS, events=(ReportedEvent("lung_transplant", VISIT_TIME),))
    patient.report_rows(row)
    change_set = patient.report_rows(row, channel="api")
    assert (len(change_set.fields), len(change_set.events)) == (1, 1)
    assert not patient.report_rows(row, channel="api").has_new_versions


def test_exacerbation_alone_does_not_imply_cf(patient):
    patient.report_rows(Row("P1", ReportedTime(age_years=8), (Value("height_cm", 126), Value("exacerbation", 0))))
    assert list(get_memberships(patient.record)) == ["growth"]


def test_a_discharge_ends_only_its_programme_and_only_until_the_patient_joins_again(patient):
    today = datetime.date(2026, 1, 1)
    patient.report_rows(Row("P1", events=(ReportedEvent("discharge", VISIT_TIME, detail="Growth"),)))
    assert [name for name in ("cf", "growth") if find_follow_up_end(patient.record, name, today)] == ["growth"]
    patient.report_rows(Row("P1", enrolments=(Enrolment("growth", start=datetime.date(2025, 1, 1)),)))
    assert find_follow_up_end(patient.record, "growth", today) is None


def build_fev1_row(percent, time_of_day=None, bronchodilator=None):
    return Row("P1", VISIT_TIME, (Value("fev1_pct", percent, time_of_day=time_of_day, bronchodilator=bronchodilator),))


def test_a_later_file_corrects_only_the_test_at_the_same_time_of_day(patient):
    patient.report_rows(build_fev1_row(60, "09:00"))
    assert patient.report_rows(build_fev1_row(85, "17:00")).outcomes == {0: "new"}
    assert patient.report_rows(build_fev1_row(62, "09:00")).outcomes == {0: "changed"}
    assert [(observation.time_of_day, observation.value) for observation in patient.record.observations] == [
        ("09:00", 62),
        ("17:00", 85),
    ]


def test_duplicate_adds_time_of_day_to_stored_value(patient):
    for row in (build_fev1_row(60), build_fev1_row(60, "09:00"), build_fev1_row(85, "17:00")):
        patient.report_rows(row)
    assert patient.values == [60, 85]


def test_post_bronchodilator_value_does_not_supersede_pre_value(patient):
    patient.report_rows(build_fev1_row(60))
    patient.report_rows(build_fev1_row(72, bronchodilator="post"))
    assert patient.values == [60, 72]


def test_a_stored_death_that_later_values_contradict_ends_no_follow_up(patient):
    patient.report_rows(build_fev1_row(60))
    change_set = RecordChangeSet(patient.record, Write("import", "registry", "tests"), patient.ids)
    change_set.add_event(ReportedEvent("death", ReportedTime(datetime.date(1900, 1, 1))))
    assert find_follow_up_end(change_set.after, "cf", datetime.date(2026, 1, 1)) is None
