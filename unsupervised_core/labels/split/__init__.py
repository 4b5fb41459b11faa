"""Split the items into train, validation and test."""
