"""One function a stage: a job and a store in, tables and counts out."""
