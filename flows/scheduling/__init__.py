"""Serve a job file as a Prefect deployment."""
