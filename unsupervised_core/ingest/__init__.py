"""Ingest: read the input, and match its rows with the items that the store already has.

There are two stages. `read` has the workers read the input's partitions into Arrow batches in
scratch, with a hash of each row. `match` then joins one small entry for each input row with one for
each stored item, in a partitioned hash join: first by id, and then by content. So each row learns
whether it is new, edited, renamed or unchanged, which permanent key it has, and whether a stored
vector can be reused. The join's SQL is in `id_matching`.

`checks` fails a bad night before anything costly is computed, and `truncation` detects a file that
was cut off. `label_column` reads the labels that come with the input. Start at `read`.
"""
