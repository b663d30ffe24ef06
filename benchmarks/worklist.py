"""The clinical routes, called in process on simulated clinics under the default priors.

python -m benchmarks.worklist [VISITS ...]
"""

import datetime
import itertools
import sys
import time
from collections.abc import Callable

from fastapi.testclient import TestClient

from benchmarks.clinic import copy_clinic
from benchmarks.report import measure_median_seconds, print_table
from trajecta.app.api import create_api
from trajecta.auth.repository import create_token
from trajecta.auth.roles import Role
from trajecta.db.database import Database, open_database
from trajecta.worklist.jobs import JOB_KEY, run_refresh

REPEATS = 9


def time_routes(database: Database) -> dict[str, str]:
    with database.write() as connection:
        token = create_token(connection, "benchmark", Role.ADMIN)[1]
    api = TestClient(create_api(database), "http://testserver/api/v1", headers={"Authorization": f"Bearer {token}"})

    def build_request(path: str, **query: str | int) -> Callable[[], object]:
        return lambda: api.get(path, params=query).raise_for_status()

    start = time.process_time()
    run_refresh(database, JOB_KEY)
    refresh_seconds = time.process_time() - start
    worklist = api.get("/worklist", params={"sort": "patient_id", "limit": 40}).json()
    cf = api.get("/worklist", params={"programme": "cf"}).json()
    patient = f"/patients/{cf['items'][0]['patient_id']}"
    values = itertools.count(60)

    def prepend_post(read: Callable[[], object]) -> Callable[[], object]:
        def post_and_read() -> None:
            visit = {"date": str(datetime.date.today()), "fev1_pct": next(values)}
            api.post(f"{patient}/visits", json=visit).raise_for_status()
            read()

        return post_and_read

    requests = {
        "Worklist, CF by priority": build_request("/worklist", programme="cf"),
        "Worklist, everyone by risk": build_request("/worklist", sort="risk"),
        "Worklist, CF, a middle page by trend": build_request(
            "/worklist", programme="cf", sort="trend", offset=cf["total"] // 2
        ),
        "Worklist, a search": build_request("/worklist", search="123"),
        "Worklist, 40 pasted ids": build_request(
            "/worklist", ids="\n".join(row["patient_id"] for row in worklist["items"])
        ),
        "Worklist summary": build_request("/worklist/summary"),
        "Worklist as CSV, CF": build_request("/worklist.csv", programme="cf"),
        "Cohort, CF": build_request("/cohorts/cf"),
        "Assessment": build_request(f"{patient}/assessment"),
        "Trajectory with chart context": build_request(f"{patient}/trajectories/fev1_pct", context="true"),
        "Post a visit, then read the forecast": prepend_post(build_request(f"{patient}/trajectories/fev1_pct")),
        "Post a visit, then read the worklist": prepend_post(build_request("/worklist", programme="cf")),
    }
    return {
        "Patients (with CF)": f"{worklist['total']:,} ({cf['total']:,})",
        "Refreshing every row, CPU time": f"{refresh_seconds:.1f} s",
    } | {
        name: f"{1000 * measure_median_seconds(request, 3 if 'CSV' in name else REPEATS):,.0f} ms"
        for name, request in requests.items()
    }


def main(sizes: list[int]) -> None:
    columns = []
    for visits in sizes:
        with copy_clinic(visits) as settings:
            database = open_database(settings)
            columns.append(time_routes(database))
            database.close()
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table(["", *(f"{visits:,} visits" for visits in sizes)], rows)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100_000, 1_000_000])
