"""Ingest: read the input, and match its rows with the items that the store already has.

There are two stages. `read` has the workers read the input's partitions into Arrow batches in
scratch, with a hash of each row. It skips those that `listing` finds unchanged. `match` then
decides whether each row is new, edited, renamed or unchanged, which permanent key it has, and
whether a stored vector can be reused. `semi_join` finds the rows that may share an id or a content
with another, and only those enter the partitioned hash join of `id_matching`.

`checks` fails a bad night before anything costly is computed, and `truncation` detects a file that
was cut off. `label_column` reads the labels that come with the input, and `input_columns` its
other columns once they are stored. Start at `read`.
"""
