"""Allocation of the ids of patients, visits, observations and events, which precedes their insertion."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from operator import itemgetter

from sqlalchemy import Column, ColumnElement, Connection, Select, func, literal_column, select, union_all

from trajecta.db.database import is_concurrent
from trajecta.db.scope import unrestricted
from trajecta.patients.tables import erasures, events, observations, patients, visits
from trajecta.records.change_set import IdSequences

MAX_BLOCK_SIZE = 1024
# In the field order of IdSequences.
_ID_COLUMNS = patients.c.key, visits.c.id, observations.c.version, events.c.version
# Indices of _ID_COLUMNS. A new visit needs an observation's id too, so one statement draws both.
_DRAWN_TOGETHER = range(1), range(1, 3), range(3, 4)


def _select_max_id(column: Column[int]) -> ColumnElement[int]:
    maxima = union_all(select(func.max(column)), select(func.max(erasures.c[column.table.name]))).subquery()
    return select(func.coalesce(func.max(maxima.c[0]), literal_column("0"))).scalar_subquery()


_MAX_IDS = select(*map(_select_max_id, _ID_COLUMNS))


@unrestricted()
def get_max_ids(connection: Connection) -> Sequence[int]:
    """Return the maximum used ids, in the field order of IdSequences."""
    return connection.execute(_MAX_IDS).one()


def create_id_sequences(connection: Connection) -> IdSequences:
    """An exclusive writer counts on from the maximum ids. A concurrent one draws from PostgreSQL's sequences."""
    if is_concurrent(connection):
        return IdSequences(*(ids for group in _DRAWN_TOGETHER for ids in _create_iterators(connection, group)))
    return IdSequences(*(itertools.count(max_id + 1) for max_id in get_max_ids(connection)))


def _create_iterators(connection: Connection, column_indices: range) -> list[Iterator[int]]:
    def iter_rows() -> Iterator[Sequence[int]]:
        for exponent in itertools.count():
            with unrestricted():
                blocks = connection.execute(_select_blocks(column_indices, min(2**exponent, MAX_BLOCK_SIZE))).one()
            yield from zip(*blocks, strict=True)

    return [map(itemgetter(index), rows) for index, rows in enumerate(itertools.tee(iter_rows(), len(column_indices)))]


@functools.cache
def _select_blocks(column_indices: range, count: int) -> Select[*tuple[list[int], ...]]:
    """Each column skips its own used ids only. A larger jump would conflict with the ids that an import has planned."""
    queries = (_select_next_ids(_ID_COLUMNS[index], count) for index in column_indices)
    return select(*(func.array(query.scalar_subquery()) for query in queries))


def _select_next_ids(column: Column[int], count: int) -> Select[int]:
    """Draw until `count` values exceed the maximum id. Unlike setval, this skips used ids with no race."""
    endless = select(literal_column(f"generate_series(1, {2**31 - 1})")).subquery()
    drawn = select(literal_column(f"nextval('{column.table.name}_ids')").label("id")).select_from(endless).subquery()
    return select(drawn.c.id).where(drawn.c.id > _select_max_id(column)).limit(literal_column(str(count)))
