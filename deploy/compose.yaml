# Run ./make-secrets, and set DATA to the folder that holds job.toml. See docs/guides/cluster.md.
name: unsupervised

x-product: &product
  image: unsupervised:0.2.0
  pull_policy: never  # The service prefect builds it.
  user: ${RUN_AS:-1000:1000}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /run/secrets/tls/dask.key
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /run/secrets/tls/dask.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /run/secrets/tls/dask.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /run/secrets/tls/dask.key

x-keys: &keys
  - {source: dask.crt, target: /run/secrets/tls/dask.crt}
  - {source: dask.key, target: /run/secrets/tls/dask.key}

x-folders: &folders
  - type: bind
    source: ${DATA:?set it to the folder that holds job.toml}
    target: /data
    bind: {create_host_path: false}
  - cache:/cache

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      PGDATA: /var/lib/postgresql/data/prefect
      POSTGRES_DB: prefect
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?run make-secrets first}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefect]
      interval: 5s
      start_period: 60s

  prefect:
    <<: *product
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?run make-secrets first}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${DATABASE_PASSWORD:?run make-secrets first}
      PREFECT_SERVER_REGISTER_BLOCKS_ON_START: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
    ports: ["127.0.0.1:4200:4200"]
    networks: [default, database]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import socket; socket.create_connection(("127.0.0.1", 4200)).close()
      interval: 5s
      start_period: 180s

  scheduler:
    <<: *product
    command: [
      dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786",
      --no-dashboard, --dashboard-address, "127.0.0.1:0",
    ]
    environment: *tls
    secrets: *keys

  worker:
    <<: *product
    command: [
      dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, 2GiB,
      --no-dashboard, --dashboard-address, "127.0.0.1:0",
    ]
    environment:
      <<: *tls
      # Freed arrays stay with the process, as in a local cluster, so the next need not fault in.
      MALLOC_MMAP_THRESHOLD_: "33554432"
      MALLOC_TRIM_THRESHOLD_: "67108864"
    env_file: [secrets/job.env]
    secrets: *keys
    volumes: *folders
    depends_on: [scheduler]
    deploy:
      replicas: ${WORKERS:-2}

  schedule:
    <<: *product
    command: [
      unsupervised, schedule, /data/job.toml, --name, nightly, --scheduler, "tls://scheduler:8786",
    ]
    environment:
      <<: *tls
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN:?run make-secrets first}
      PREFECT_UI_URL: http://127.0.0.1:4200
    env_file: [secrets/job.env]
    secrets: *keys
    volumes: *folders
    stop_grace_period: 30s
    depends_on:
      prefect: {condition: service_healthy}
      scheduler: {condition: service_started}

networks:
  database: {internal: true}

volumes:
  cache:
  database:

secrets:
  dask.crt: {file: secrets/dask.crt}
  dask.key: {file: secrets/dask.key}
