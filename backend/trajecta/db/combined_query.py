"""Runs several statements as one, where each has so few rows that its round trip is most of its cost."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Dialect, Double, Select, cast, literal_column, null, union_all
from sqlalchemy.types import TypeEngine

type _Slot = tuple[type[TypeEngine[Any]], int]  # a column of the union: its type, and its index among that type's


class CombinedQuery:
    """A UNION ALL of `queries`, in which columns of the same type share a position. Each query has several columns."""

    def __init__(self, queries: Sequence[Select[*tuple[Any, ...]]]) -> None:
        columns_by_query = list(map(_assign_slots, queries))
        slots = list(dict.fromkeys(slot for columns in columns_by_query for slot in columns))
        self._getters = [itemgetter(*map(slots.index, columns)) for columns in columns_by_query]
        self._types = [tuple(column.type for column in columns.values()) for columns in columns_by_query]
        self._statement = union_all(
            *(
                query.order_by(None).with_only_columns(
                    *(columns.get(slot, cast(null(), slot[0])).label(f"c{slots.index(slot)}") for slot in slots),
                    literal_column(str(index)).label("query_index"),
                )
                for index, (query, columns) in enumerate(zip(queries, columns_by_query, strict=True))
            )
        )

    def fetch_rows(self, connection: Connection, parameters: Mapping[str, Any]) -> list[list[Any]]:
        """Return each query's rows as tuples, sorted by their first column in place of the query's own order."""
        rows_by_query: list[list[Any]] = [[] for _ in self._getters]
        # SQLAlchemy would convert each cell of the union, and most are another query's null.
        with connection.execute(self._statement, parameters) as result:
            for row in result.cursor.fetchall():
                rows_by_query[row[-1]].append(row)
        return [
            _convert_rows(sorted(map(get_cells, rows), key=itemgetter(0)), types, connection.dialect)
            for rows, get_cells, types in zip(rows_by_query, self._getters, self._types, strict=True)
        ]


def _convert_rows(rows: list[Any], types: tuple[TypeEngine[Any], ...], dialect: Dialect) -> list[Any]:
    """Convert the driver's cells to the Python values of `types`."""
    if not rows or not (converters := _get_converters(types, dialect)):
        return rows
    columns: list[Iterable[Any]] = list(zip(*rows, strict=True))
    for index, convert in converters.items():
        columns[index] = map(convert, columns[index])
    return list(zip(*columns, strict=True))


@functools.lru_cache(maxsize=64)
def _get_converters(types: tuple[TypeEngine[Any], ...], dialect: Dialect) -> dict[int, Callable[[Any], Any]]:
    """Both drivers return a float for a Double, whose result processor needs the cursor's type code."""
    converted = {index: item for index, item in enumerate(types) if not isinstance(item, Double)}
    processors = {
        index: item.dialect_impl(dialect).result_processor(dialect, None) for index, item in converted.items()
    }
    return {index: processor for index, processor in processors.items() if processor}


def _assign_slots(query: Select[*tuple[Any, ...]]) -> dict[_Slot, Any]:
    columns, counts = {}, Counter[type]()
    for column in query.selected_columns:
        column_type = type(column.type)
        columns[column_type, counts[column_type]] = column
        counts[column_type] += 1
    return columns


def combine_changes(statements: Sequence[str]) -> str:
    """Return one PostgreSQL statement. None of `statements` sees another's rows, and foreign keys are checked last."""
    return f"WITH {', '.join(f'change_{index} AS ({sql})' for index, sql in enumerate(statements))} SELECT"
