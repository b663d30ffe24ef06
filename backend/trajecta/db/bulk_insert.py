"""Bulk inserts through each database's driver."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched, chain, groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, ForeignKeyConstraint, Table, exc, text

from trajecta.db.combined_query import combine_changes

type Columns = Mapping[str, Sequence[Any]]

_BLOCK_ROW_COUNT = 250  # a statement may have 32,766 variables since SQLite 3.32
_MIN_COPY_ROW_COUNT = 32
MIN_BULK_CHECK_ROW_COUNT = 500
_DISABLE_TRIGGERS = text(
    "SELECT set_config('session_replication_role', 'replica', true) "
    "WHERE has_parameter_privilege('session_replication_role', 'SET')"
)


def insert_many(connection: Connection, table: Table, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        insert_columns(connection, {table: dict(zip(columns, zip(*rows, strict=True), strict=True))}, {})


def insert_columns(connection: Connection, inserts: Mapping[Table, Columns], constants: Mapping[str, Any]) -> None:
    """Insert each table's columns, with those of `constants` that the table has in every row.

    A table must follow those that it references. This bypasses SQLAlchemy's types, so dates are ISO text.
    """
    quote = connection.dialect.identifier_preparer.quote
    prepared = [_prepare_insert(*item, constants, quote) for item in inserts.items() if _count_rows(item[1])]
    if connection.dialect.name == "sqlite":
        for insert in prepared:
            _insert_blocks(connection, insert)
        return
    for is_small, group in groupby(prepared, lambda insert: len(insert.columns[0]) < _MIN_COPY_ROW_COUNT):
        if is_small:
            _insert_together(connection, list(group))
        else:
            for insert in group:
                _copy_rows(connection, f"COPY {insert.target} FROM STDIN", insert.iter_rows())


class _Insert(NamedTuple):
    target: str  # the table, with the names of `constants` and then of `columns`
    constants: list[Any]
    columns: list[Sequence[Any]]

    def iter_rows(self) -> Iterator[tuple[Any, ...]]:
        row_count = len(self.columns[0])
        return zip(*([constant] * row_count for constant in self.constants), *self.columns, strict=True)


def _count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def _prepare_insert(
    table: Table, columns: Columns, constants: Mapping[str, Any], quote: Callable[[str], str]
) -> _Insert:
    constants = {name: cell for name, cell in constants.items() if name in table.c}
    # Binding values is most of SQLite's cost, so a column that is the same in every row is bound once per block.
    constants |= {name: cells[0] for name, cells in list(columns.items())[1:] if _is_constant(cells)}
    columns = {name: cells for name, cells in columns.items() if name not in constants}
    # An omitted column is null, and costs nothing to send.
    constants = {name: cell for name, cell in constants.items() if cell is not None or table.c[name].server_default}
    target = f"{table.name} ({', '.join(map(quote, [*constants, *columns]))})"
    return _Insert(target, list(constants.values()), list(columns.values()))


def _insert_blocks(connection: Connection, insert: _Insert) -> None:
    """With executemany in place of multi-row statements, an import into SQLite takes 30% longer."""
    prefix = f"INSERT INTO {insert.target} SELECT {'?, ' * len(insert.constants)}*"
    placeholders = f"({', '.join('?' * len(insert.columns))})"
    for block in batched(zip(*insert.columns, strict=True), _BLOCK_ROW_COUNT, strict=False):
        statement = f"{prefix} FROM (VALUES {', '.join([placeholders] * len(block))})"
        connection.exec_driver_sql(statement, tuple(chain(insert.constants, *block)))


def _insert_together(connection: Connection, inserts: Sequence[_Insert]) -> None:
    statements, parameters = [], list[Any]()
    for insert in inserts:
        rows = list(insert.iter_rows())
        placeholders = f"({', '.join(['%s'] * len(rows[0]))})"
        statements.append(f"INSERT INTO {insert.target} VALUES {', '.join([placeholders] * len(rows))}")
        parameters += chain(*rows)
    connection.exec_driver_sql(combine_changes(statements), tuple(parameters))


def _copy_rows(connection: Connection, statement: str, rows: Iterator[tuple[Any, ...]]) -> None:
    """Wrap the driver's errors as SQLAlchemy does, so that `is_outage` recognises a full disk or a lost connection."""
    driver_error = connection.dialect.loaded_dbapi.Error
    try:
        with connection.connection.cursor().copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except driver_error as error:
        raise exc.DBAPIError.instance(statement, None, error, driver_error) from error


@contextlib.contextmanager
def check_foreign_keys_in_bulk(
    connection: Connection, inserts: Mapping[Table, Columns], constants: Mapping[str, Any]
) -> Iterator[None]:
    """Check the integer foreign keys of `inserts`, which the block runs, as sets. This locks no referenced row.

    PostgreSQL's triggers for each row take four fifths of a COPY. They stay on if the role may not disable them.
    """
    row_count = sum(map(_count_rows, inserts.values()))
    # has_parameter_privilege is new in PostgreSQL 15.
    is_supported = connection.dialect.name == "postgresql" and (connection.dialect.server_version_info or ()) >= (15,)
    if not (is_supported and row_count >= MIN_BULK_CHECK_ROW_COUNT and connection.scalar(_DISABLE_TRIGGERS)):
        yield
        return
    yield
    connection.exec_driver_sql("SET LOCAL session_replication_role TO DEFAULT")
    for table, columns in inserts.items():
        cells = {name: [constant] * _count_rows(columns) for name, constant in constants.items()} | {**columns}
        for constraint in table.foreign_key_constraints:
            keys = set(zip(*(cells[key.parent.name] for key in constraint.elements), strict=True))
            if parent_columns := inserts.get(constraint.referred_table):
                keys.difference_update(
                    zip(*(parent_columns[key.column.name] for key in constraint.elements), strict=True)
                )
            if keys and _has_missing_parent(connection, constraint, keys):
                raise RuntimeError(f"Rows inserted into {table.name} violate the foreign key {constraint.name}.")


def _has_missing_parent(connection: Connection, constraint: ForeignKeyConstraint, keys: set[tuple[int, ...]]) -> bool:
    names = [key.column.name for key in constraint.elements]
    arrays = ", ".join(f"CAST(:{name} AS integer[])" for name in names)
    matches = " AND ".join(f"parent.{name} = child.{name}" for name in names)
    # A scalar subquery probes the parent's index. An anti-join may scan that whole table for each batch.
    query = text(
        f"SELECT count(*) FROM unnest({arrays}) AS child ({', '.join(names)}) WHERE child IS NOT NULL "
        f"AND (SELECT 1 FROM {constraint.referred_table.name} AS parent WHERE {matches}) IS NULL"
    )
    return bool(connection.scalar(query, dict(zip(names, map(list, zip(*keys, strict=True)), strict=True))))


def _is_constant(column: Sequence[Any]) -> bool:
    return column[0] == column[-1] and column.count(column[0]) == len(column)
