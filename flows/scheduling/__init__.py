"""Run a job file on its cron, as a Prefect deployment.

Start at `service.py`, whose loop polls the Prefect server. At each poll, the `Runner` claims a due
flow run through `deployment.py`, and starts `run_process.py` to execute it.
"""
