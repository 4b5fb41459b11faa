"""Find duplicates and outliers on the workers, a segment or a bucket of rows at a time."""
