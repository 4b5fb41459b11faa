"""A job from its start to its results.

`plan` checks the job against its input and its store. `run` then takes a `RunState` through the one
list in `stages`, or through `unchanged` if there is nothing to do, and `commit` publishes it.
`results` reads a committed run, and `queries` puts new items to it. `status` describes it for
programs, and `summary` for people, which `display` shows in a notebook. `webhook` reports the
outcome, and `redaction` decides what it and Prefect may be told. Start with `stages`.
"""
