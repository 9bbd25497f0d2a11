"""Prints the rows of a DuckDB query, a line each, with | between the columns."""
import sys

import duckdb

for row in duckdb.connect(config={"autoinstall_known_extensions": False}).sql(sys.argv[1]).fetchall():
    print("|".join("NULL" if value is None else str(value) for value in row))
