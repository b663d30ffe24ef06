"""Gives a commit or an undo the next revision number, which is the only serial step of a concurrent write."""

import functools
from collections.abc import Collection

from sqlalchemy import JSON, Connection, TextClause, bindparam, text

from trajecta.db.base import UtcDateTime, get_utc_now
from trajecta.db.combined_query import combine_changes
from trajecta.patients.locks import lock_revision

_NEXT_REVISION = "(SELECT coalesce(max(revision), 0) + 1 FROM writes)"
_UPDATE_WRITE = (
    f"UPDATE writes SET state = :state, programmes = :programmes, revision = {_NEXT_REVISION} WHERE id = :id"
)
_UPDATE_COHORTS = (
    "INSERT INTO cohort_revisions (programme, revision, changed_at) VALUES {rows} "
    "ON CONFLICT (programme) DO UPDATE SET revision = excluded.revision, changed_at = excluded.changed_at"
)
_PARAMETER_TYPES = {"programmes": JSON, "changed_at": UtcDateTime}


def set_write_state(connection: Connection, write_id: int, state: str, programme_names: Collection[str]) -> None:
    """`programme_names` are the programmes whose cohorts the write changes."""
    names = sorted(programme_names)
    parameters = {"id": write_id, "state": state, "programmes": names, "changed_at": get_utc_now()}
    parameters |= {f"programme_{index}": name for index, name in enumerate(names)}
    lock_revision(connection)
    for statement in _build_statements(connection.dialect.name, len(names)):
        connection.execute(statement, parameters)


@functools.cache
def _build_statements(dialect_name: str, programme_count: int) -> list[TextClause]:
    rows = ", ".join(f"(:programme_{index}, {_NEXT_REVISION}, :changed_at)" for index in range(programme_count))
    # The write is last, because its update advances _NEXT_REVISION.
    statements = [_UPDATE_COHORTS.format(rows=rows), _UPDATE_WRITE] if rows else [_UPDATE_WRITE]
    return [
        text(sql).bindparams(
            *(bindparam(name, type_=type_) for name, type_ in _PARAMETER_TYPES.items() if f":{name}" in sql)
        )
        for sql in (statements if dialect_name == "sqlite" else [combine_changes(statements)])
    ]
