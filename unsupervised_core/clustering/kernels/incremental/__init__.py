"""Update the last run's clusters to this run's rows, and change the ids of few old rows.

`weighted_sample` stands for all rows on one worker. On it, `split_merge` adds and dissolves
clusters where that pays. `steps` has what runs on each chunk of rows.

A *novel* row is a new one that lies farther from the last run's centroids than 95% of that run's
rows did. The *churn* is the share of the old rows that get another id, and the *budget* limits it.
"""
