"""Trends: each cluster's items in each period, and the few things that are really new.

A period is a day of the items' own time or, without a time column, a run that brought items. An
item counts for the cluster that it is in now, so a cluster's history outlasts a refit.

    stage       The pipeline's stage. Start here.
    tasks       Counts by cluster and period. They add up, so a night counts what changed.
    kernels     The baseline, and the test for a surge.
    tables      The table `trends`.
    news        A run's new topics and surges, for its summary, its webhook and its report.
    erase       Takes erased items out of the counts.
"""
