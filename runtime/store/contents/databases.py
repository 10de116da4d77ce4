"""SQLite's files, such as a sweep's record of its trials."""

import contextlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from detlint.runtime.store.contents.entries import Entry
from detlint.runtime.store.contents.objects import flatten
from detlint.runtime.store.contents.spans import Span, Unparsable

_LARGEST = 1 << 28  # bytes; SQLite needs a copy with a name of its own


def read_sqlite(span: Span) -> Iterator[Entry]:
    """Each key is a table, a row counted from 1, and a column. Views and functions never run."""
    if span.size > _LARGEST:
        raise Unparsable("it is too large to parse")
    with tempfile.TemporaryDirectory(prefix="detlint-") as scratch:
        copy = Path(scratch, "copy")
        with copy.open("wb") as file:
            file.writelines(span.chunks())
        address = f"{copy.as_uri()}?immutable=1"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            database.set_authorizer(_only_reading)
            schema = "SELECT name, type, rootpage, sql FROM sqlite_master ORDER BY name"
            for name, kind, first_page, definition in database.execute(schema).fetchall():
                yield Entry((name,), definition)
                if kind == "table" and first_page:  # a virtual table has none
                    yield from _rows(database, name)


def _rows(database: sqlite3.Connection, table: str) -> Iterator[Entry]:
    quoted = table.replace('"', '""')
    rows = database.execute(f'SELECT * FROM "{quoted}"')
    for number, row in enumerate(rows, 1):
        for (column, *_), value in zip(rows.description, row, strict=True):
            yield from flatten(value, (table, number, column))


def _only_reading(
    action: int, table: object, column: object, database: object, view: object
) -> int:
    allowed = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ) and view is None
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
