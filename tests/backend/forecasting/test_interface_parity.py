"""The command, the notebook and the API give one patient the same forecast and the same notes."""

import csv
import io

import pandas as pd
import pytest

from tests.support.commands import invoke_trajecta
from trajecta import notebook
from trajecta_models.core.forecast import QUANTILES

# By measure: the programme, visits, events, and for each patient a phrase that the notes must contain.
COHORTS = {
    "height_cm": (
        "growth",
        """patient_id,sex,birth_date,date,height_cm
turner,female,2016-03-01,2023-03-01,110
turner,female,2016-03-01,2024-03-01,114
typical,male,2016-03-01,2023-03-01,122
typical,male,2016-03-01,2024-03-01,128
no-birth-date,male,,2023-03-01,122
discharged,male,2016-03-01,2023-03-01,122
""",
        "turner,diagnosis,2023-03-01,Turner syndrome\ndischarged,discharge,2023-06-01,\n",
        {
            "turner": "does not describe growth in Turner syndrome",
            "typical": "A parent's height is missing",
            "no-birth-date": "The birth date is missing",
            "discharged": "Follow-up has ended",
        },
    ),
    "fev1_pct": (
        "cf",
        """patient_id,sex,birth_date,date,fev1_pct,exacerbation
stable,,2004-01-01,2023-01-01,82,no
stable,,2004-01-01,2023-06-01,71,yes
stable,,2004-01-01,2024-01-01,80,no
transplant,male,1994-01-01,2022-01-01,31,no
transplant,male,1994-01-01,2023-06-01,85,no
""",
        "transplant,lung_transplant,2022-09-01,\nstable,modulator,2023-09-01,Kaftrio\n",
        {"stable": "The sex is missing", "transplant": "transplant"},
    ),
    "psa_ng_ml": (
        "prostate",
        """patient_id,surgery_date,date,psa_ng_ml
treated,2020-01-01,2021-01-01,0.2
treated,2020-01-01,2021-07-01,0.45
treated,2020-01-01,2022-03-01,0.12
treated,2020-01-01,2022-09-01,<0.1
died,2020-01-01,2021-01-01,0.2
""",
        "treated,salvage_therapy,2021-09-01,Radiotherapy\ndied,death,2022-01-01,\n",
        {"treated": "The last value is", "died": "Follow-up has ended"},
    ),
}


def select_patient_notes(notes, patient_id):
    pairs = (note.partition(": ")[::2] for note in notes)
    return sorted(text for ids, text in pairs if ids == "Every patient" or patient_id in ids.split(", "))


@pytest.mark.parametrize("measure", COHORTS)
def test_forecasts_and_notes_are_the_same(measure, settings, api, tmp_path):
    programme, visits, events, expected_phrases = COHORTS[measure]
    visits = visits.replace("\n", f",{programme}\n").replace(f",{programme}\n", ",programme\n", 1)
    files = {"visits.csv": visits, "events.csv": "patient_id,event,date,detail\n" + events}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        upload = api.post("/imports", files={"file": (name, text)}).json()
        api.post(f"/imports/{upload['id']}/commit").raise_for_status()
    output_path = tmp_path / "forecasts.csv"
    process = invoke_trajecta(
        settings, "forecast", *(tmp_path / name for name in files), "--measure", measure, "--out", output_path
    )
    command_notes = [line.removeprefix("Note: ") for line in process.stderr.splitlines()]
    command_table = pd.read_csv(output_path)
    visit_frame, event_frame = (pd.read_csv(io.StringIO(text), dtype=str) for text in files.values())
    forecasts = notebook.forecast(visit_frame, measure, events=event_frame)

    pd.testing.assert_frame_equal(forecasts.table, command_table)
    assert forecasts.notes == command_notes
    forecast_count = 0
    for patient_id, phrase in expected_phrases.items():
        rows = command_table[command_table["patient_id"] == patient_id]
        query = {"at": rows.iloc[:, 1].tolist()}
        trajectory = api.get(f"/patients/{patient_id}/trajectories/{measure}", params=query).json()
        forecast = trajectory["forecast"]
        api_notes = [
            *(trajectory["caveats"] if forecast else [trajectory["no_forecast_reason"]]),
            *trajectory["missing"],
        ]
        assert phrase in " ".join(api_notes)
        assert forecasts.patient_notes[patient_id] == api_notes
        assert select_patient_notes(command_notes, patient_id) == sorted(api_notes)
        if forecast:
            forecast_count += 1
            expected = pd.DataFrame(forecast["points"])[list(QUANTILES)].to_numpy()
            assert rows[list(QUANTILES)].to_numpy() == pytest.approx(expected)
        else:
            assert rows["q50"].isna().all()
    assert forecast_count


def test_turner_syndrome_shortens_the_default_horizon_to_one_year():
    _, visits, events, _ = COHORTS["height_cm"]
    event_frame = pd.DataFrame(csv.reader(events.splitlines()), columns=["patient_id", "event", "date", "detail"])
    table = notebook.forecast(pd.read_csv(io.StringIO(visits)), "height_cm", events=event_frame).table
    last_ages = table.groupby("patient_id")["age_years"].max()
    assert last_ages[["turner", "typical"]].tolist() == pytest.approx([9, 13], abs=0.01)
