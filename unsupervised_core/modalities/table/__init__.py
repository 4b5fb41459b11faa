"""Table rows."""
