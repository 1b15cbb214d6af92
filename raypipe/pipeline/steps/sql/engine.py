"""A DuckDB that reaches nothing outside its process, and gives the same answers on any machine."""

import re
from functools import cache
from typing import Any

import pyarrow as pa

_SETTINGS = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


class SqlError(Exception):
    """The message gives the cause."""


class BindError(SqlError):
    """The types are at fault, whatever the values."""


@cache
def _database() -> Any:
    import duckdb

    database = duckdb.connect(config=dict(_SETTINGS))  # type: ignore[arg-type]
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET lock_configuration = true"
    )
    return database


def query(sql: str, *parameters: str, records: pa.Table | None = None) -> list[Any]:
    """The first column of the result."""
    import duckdb

    with _database().cursor() as cursor:
        try:
            if records is not None:
                cursor.register("records", records)
            return [row[0] for row in cursor.execute(sql, parameters).fetchall()]
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error)) from None
        except duckdb.Error as error:
            lines = re.split(r"\n\n|\n\s*Candidate", str(error))[0].splitlines()
            cause = re.sub(r"^[\w ]+ Error: | when casting from source column.*", "", " ".join(lines))
            cause = cause if len(cause) < 300 else f"{cause[:300]}..."
            kind = BindError if isinstance(error, duckdb.BinderException) else SqlError
            raise kind(cause if cause.endswith((".", "?", "!")) else f"{cause}.") from None
