# Deployments for a work pool of your own. Edit the paths, and run: prefect deploy --all
# The pool's workers need this package. Give them the secrets as variables, such as PGPASSWORD,
# AWS_SECRET_ACCESS_KEY and NIGHTLY_HOOK: the server keeps all that stands in this file.
name: unsupervised

pull: []  # The flows are installed, so there is no code to fetch.

deployments:
  - name: nightly
    entrypoint: unsupervised_flows.organise
    work_pool:
      name: unsupervised
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW  # One run makes up for any missed nights.
    parameters:
      job:  # the keys of a job file
        inputs: [/srv/tickets/exports]
        out: /srv/tickets/store
        keep: 14
        # scheduler: tls://scheduler:8786
        # webhook: env:NIGHTLY_HOOK

  - name: items
    entrypoint: unsupervised_flows.export
    work_pool:
      name: unsupervised
    triggers:
      - expect: [prefect.flow-run.Completed]
        match_related:
          prefect.resource.role: deployment
          prefect.resource.name: nightly
    parameters:
      store: /srv/tickets/store
      table: items
      to: /srv/tickets/items.parquet
      with_input: true
