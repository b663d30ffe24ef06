from trajecta.forecasting.cohort import forecast_cohort
from trajecta.tabular.reader import read_rows

FILES = {
    "visits.csv": "patient_id,sex,age_years,measure,value\nG1,female,7,height_cm,110\nG1,female,8,hieght_cm,116\n",
    "events.csv": "patient_id,event,age_years,dose_mg_kg_week\nG1,growth_hormone,6,about 0.2\nG1,,6.5,0.3\n",
}


def test_notes_name_each_omitted_row_and_cell(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    notes = forecast_cohort(read_rows([tmp_path / name for name in FILES]), "height_cm").notes
    assert "visits.csv: Codes not stored: hieght_cm." in notes
    assert "events.csv: event: is blank, so the row's event is not stored (1 of the rows, first on line 3)." in notes
    assert any(note.startswith("events.csv: dose_mg_kg_week:") and "line 2" in note for note in notes)
