"""Parses cells, and infers a table's layout from a sample of its rows.

`cells`, `numbers`, `dates`, `vectors`, `spark_vectors`, `conversations` and `labels` parse one
column each. For the inference, start at `layouts`: `sampling` reads some rows, `profiles` finds
what each column holds, `identifiers` picks the id, `choices` the kind of item and `table_columns` a
table's features, and `conventions` finds how their cells are written. `metadata` picks the time
column, and the columns that are profiled.
"""
