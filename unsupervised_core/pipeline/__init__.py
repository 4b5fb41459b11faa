"""A job's plan, the list of stages, a run and its results."""
