import pytest

from trajecta.tabular.options import Options
from trajecta.tabular.reader import read_rows


@pytest.fixture
def read_file(tmp_path):
    def write_and_read(content, name="visits.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rows([tmp_path / name], Options(**options))

    return write_and_read


@pytest.fixture
def read_values(read_file):
    """Return a function that lists a valid file's values as (patient id, time, measure, number)."""

    def list_values(content, **options):
        parsed = read_file(content, **options)
        assert [str(parsed.locate_issue(issue)) for issue in parsed.issues] == []
        return [
            (row.patient_id, str(row.time.key), value.measure, value.value)
            for row in parsed.rows
            for value in row.values
        ]

    return list_values
