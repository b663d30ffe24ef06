"""A new measure needs only a declaration. Schemas are built at import time, so the test uses a subprocess."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import json
import sys
from dataclasses import replace
from trajecta.core.declarations import Measure
from trajecta.programmes.growth import measures
lean_mass = Measure("lean_mass_kg", "Lean mass", "kg", 0.3, 400, units={"kg": 1})
measures.INPUTS = replace(measures.INPUTS, measures=(*measures.INPUTS.measures, lean_mass))

from fastapi.testclient import TestClient
from harness.service import issue_token
from tests.support.dashboard import DashboardClient
from trajecta.db.database import open_database
from trajecta.app.server import create_app
from trajecta.core.settings import Settings

database = open_database(Settings(data_dir=sys.argv[1], database_url=None))
app = create_app(database)
client = DashboardClient(TestClient(app, cookies={"trajecta_sign_in": issue_token(database, "clinician")}))
page = client.render("/new-patient")
added = client.submit_form(page, "add_patient", {"patient_id": "1", "birth_date": "2015-01-01"})
page = client.render(f"{added['url']}/new-visit")
saved = client.submit_form(page, "add_visit", {"date": "2024-01-01", "lean_mass_kg": "28,5"})
admin = TestClient(app, headers={"Authorization": f"Bearer {issue_token(database, 'admin')}"})
admin.post("/api/v1/imports", files={"file": ("masses.csv", "patient_id,date,lean_mass_kg\\n1,2024-06-01,30")})
admin.post("/api/v1/imports/1/commit").raise_for_status()
page = client.render(saved["url"])
print(json.dumps([page.text, *page.figures]))
"""


def test_a_new_measure_can_be_entered_and_imported_and_is_plotted(tmp_path):
    root = Path(__file__).parents[2]
    process = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], cwd=root, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    text, figure = json.loads(process.stdout.splitlines()[-1])
    assert [trace["y"] for trace in figure["data"]] == [[28.5, 30]]
    assert figure["layout"]["yaxis"]["title"]["text"] == "Lean mass (kg)"
    assert "Lean mass was 30 kg on 1 Jun 2024, up from 28.5 on 1 Jan 2024." in text
