import pytest
from sqlalchemy import select

from tests.support.records import add_visit
from trajecta.fits.jobs import finish_fit
from trajecta.fits.service import request_fit
from trajecta.fits.tables import fits


def complete_fit(database, status, revision):
    """Finish a fit of a model that the worklist does not load."""
    with database.write() as connection:
        fit_id = request_fit(connection, "cf", "duan-ar1", None)
        job = connection.scalar(select(fits.c.job).where(fits.c.id == fit_id))
        finish_fit(connection, job, {"status": status, "data_revision": revision})
    return fit_id


def raise_recurrence(api, patient_id):
    for years, psa in [(1, 0.25), (1.5, 0.3)]:
        add_visit(api, patient_id, years_since_surgery=years, psa_ng_ml=psa)


def read_feed(api, cursor, limit=100):
    items, url = [], f"/changes?cursor={cursor}&limit={limit}"
    while url:
        page = api.get(url).json()
        items += page["items"]
        url = page["next"]
    return items, page["cursor"]


def summarize_changes(items):
    return [
        item.get("patient_id", item.get("fit_id")) for item in items if item.get("rule", "recurrence") == "recurrence"
    ]


@pytest.mark.both_databases
def test_following_the_cursor_gives_each_flag_and_fit_once(api, database):
    raise_recurrence(api, "A")
    first, cursor = read_feed(api, "0-0")
    assert summarize_changes(first) == ["A"]
    assert read_feed(api, cursor) == read_feed(api, "now") == ([], cursor)

    passed_fit = complete_fit(database, "passed", 1)
    complete_fit(database, "failed", 2)
    raise_recurrence(api, "B")
    second, cursor = read_feed(api, cursor, limit=1)
    assert summarize_changes(second) == [passed_fit, "B"]

    newer_fit = complete_fit(database, "passed", 3)
    complete_fit(database, "passed", 2)  # fitted on older data, so it is never activated
    for _ in range(2):
        api.post(f"/fits/{passed_fit}/restore")
    complete_fit(database, "too_little_data", 4)
    api.post(f"/fits/{passed_fit}/release").raise_for_status()
    third, _ = read_feed(api, cursor)
    assert summarize_changes(third) == [newer_fit, passed_fit, None]
    assert read_feed(api, "0-0", limit=2)[0] == first + second + third
