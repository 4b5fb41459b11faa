# A worker for one NVIDIA card: docker compose --file compose.yaml --file compose.gpu.yaml up
# For each further card, copy the service and give it another device id.
services:
  gpu-worker:
    extends: {file: compose.yaml, service: worker}
    image: unsupervised-gpu:0.2.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: {EXTRAS: "s3,gpu", PACKAGES: gcc libc6-dev}  # Triton compiles its launcher.
    pull_policy: build
    command: [
      dask, worker, "tls://scheduler:8786", --nthreads, "4", --memory-limit, 12GiB,
      --resources, GPU=1, --no-dashboard, --dashboard-address, "127.0.0.1:0",
    ]
    deploy:
      replicas: 1
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]
