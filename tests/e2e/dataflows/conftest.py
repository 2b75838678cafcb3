"""A test that takes `database`, `items` or `pair` runs on Postgres and on SQL Server."""

from e2e.databases import conftest as for_both

postgres = for_both.postgres
sqlserver = for_both.sqlserver
weir_sends_valid_tsql = for_both.weir_sends_valid_tsql
database = for_both.database
items = for_both.items
pair = for_both.pair
