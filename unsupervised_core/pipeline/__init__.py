"""A job from its start to its results. Start with `stages`.

plan, advice, memory     Check the job against its input, its store and its workers.
temporary_folders        Refuses an output that Prefect's worker would delete.
run, stages, commit      Take a `RunState` through the one list of stages, and publish it.
unchanged, reshape       Runs that read no input: nothing has changed, or clusters are edited.
preload                  What a local cluster imports before it forks its workers.
results, queries         Read a committed run, and compare new items with it.
status                   Describes a run for programs.
summary, announcements   Describe it for people. `display` shows that in a notebook.
webhook, redaction       Report the outcome, and decide what a webhook and Prefect may be told.
"""
