"""Update the last run's clusters."""
