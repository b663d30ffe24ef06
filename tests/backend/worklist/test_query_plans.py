"""The cost of a worklist page must not grow with the cohort."""

import pytest
from sqlalchemy import event

from trajecta.worklist.repository import RowQuery, load_page


@pytest.mark.parametrize("programme", ["cf", None])
@pytest.mark.parametrize("sort", ["priority", "risk"])
def test_sqlite_reads_a_page_from_the_index_of_its_sort_column(database, programme, sort):
    statements = []
    with database.read() as connection:
        event.listen(connection, "before_cursor_execute", lambda *arguments: statements.append(arguments[2:4]))
        load_page(connection, RowQuery(programme, sort=sort), None, 0, 21)
        text, parameters = statements[0]
        [scan, *_] = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", parameters)
    assert f"INDEX ix_worklist_rows_{'programme_' if programme else ''}{sort}" in scan.detail
