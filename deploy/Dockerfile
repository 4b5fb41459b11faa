# From the repository's root: docker build --file deploy/Dockerfile --tag unsupervised:0.2.0 .
FROM python:3.11-slim AS build
# openTSNE has no wheel for Linux on ARM, so pip compiles it there. Debian fixes the version.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
ARG EXTRAS=s3
RUN python -m venv /opt/unsupervised \
    && /opt/unsupervised/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
# A compiled openTSNE links to OpenMP's library, which a wheel would bring along.
ARG PACKAGES=
# hadolint ignore=DL3008,SC2086
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 $PACKAGES \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/unsupervised /opt/unsupervised
# Any user id may write the caches, so a container can run as whoever owns the data.
RUN useradd --uid 1000 --home-dir /cache --no-create-home unsupervised \
    && install -d -m 1777 /cache \
    && install -d -o 1000 -g 1000 /data
ENV PATH=/opt/unsupervised/bin:$PATH \
    USER=unsupervised \
    HOME=/cache \
    HF_HOME=/cache/models \
    UNSUPERVISED_CACHE=/cache/unsupervised \
    NUMBA_CACHE_DIR=/cache/kernels \
    PREFECT_HOME=/cache/prefect \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/cache/prefect-ui \
    DO_NOT_TRACK=1
USER 1000:1000
WORKDIR /data
CMD ["unsupervised", "--help"]
