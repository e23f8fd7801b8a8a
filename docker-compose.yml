# The API and a worker on PostgreSQL; docs/deploying.md has the commands.
# `--profile cluster` adds object storage and a Dask cluster.

x-fitline: &fitline
  build: .
  init: true
  restart: unless-stopped
  volumes: ["data:/data", "backups:/backups"]

x-object-store-keys: &object-store-keys
  AWS_ACCESS_KEY_ID: fitline
  AWS_SECRET_ACCESS_KEY: ${FITLINE_STORAGE_PASSWORD:-fitline}

x-object-store: &object-store
  <<: *object-store-keys
  AWS_ENDPOINT_URL: http://objects:8333
  AWS_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-settings: &settings
  <<: *object-store
  FITLINE_DATABASE_URL: postgresql://fitline@postgres/${FITLINE_DATABASE_NAME:-fitline}
  # Outside the URL, where it may hold any character.
  PGPASSWORD: ${FITLINE_DATABASE_PASSWORD:-fitline}
  FITLINE_STORAGE_URL: ${FITLINE_STORAGE_URL:-}
  FITLINE_DASK_SCHEDULER: ${FITLINE_DASK_SCHEDULER:-}
  FITLINE_TRAINERS: ${FITLINE_TRAINERS:-}
  FITLINE_MAX_UPLOAD_BYTES: ${FITLINE_MAX_UPLOAD_BYTES:-}
  FITLINE_MAX_FEATURES: ${FITLINE_MAX_FEATURES:-}
  FITLINE_MAX_QUEUED_RUNS: ${FITLINE_MAX_QUEUED_RUNS:-}
  FITLINE_MAX_RUN_SECONDS: ${FITLINE_MAX_RUN_SECONDS:-}
  FITLINE_MODEL_CACHE_BYTES: ${FITLINE_MODEL_CACHE_BYTES:-}
  FITLINE_REQUEST_MEMORY_BYTES: ${FITLINE_REQUEST_MEMORY_BYTES:-}
  FITLINE_SILENCE_SECONDS: ${FITLINE_SILENCE_SECONDS:-}
  FITLINE_SHUTDOWN_SECONDS: ${FITLINE_SHUTDOWN_SECONDS:-}
  FITLINE_LOG_LEVEL: ${FITLINE_LOG_LEVEL:-}

x-needs-stores: &needs-stores
  postgres: {condition: service_healthy}
  bucket: {condition: service_completed_successfully, required: false}

services:
  api:
    <<: *fitline
    ports: ["127.0.0.1:${FITLINE_PORT:-8000}:8000"]
    environment:
      <<: *settings
      FITLINE_API_KEYS: ${FITLINE_API_KEYS:?set FITLINE_API_KEYS to a long random key}
      FITLINE_PREDICT_KEYS: ${FITLINE_PREDICT_KEYS:-}
      FITLINE_TRAINERS: "0"
    depends_on: *needs-stores
    stop_grace_period: 30s

  worker:
    <<: *fitline
    command: [fitline, worker]
    environment: *settings
    depends_on: *needs-stores
    healthcheck: {disable: true}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: fitline
      POSTGRES_PASSWORD: ${FITLINE_DATABASE_PASSWORD:-fitline}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fitline]
      interval: 2s
      retries: 30

  objects:
    profiles: [cluster]
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=0]
    environment: *object-store-keys
    volumes: ["objects:/data"]

  bucket:
    profiles: [cluster]
    build: .
    restart: on-failure
    command:
      - python
      - -c
      - from pyarrow import fs; fs.S3FileSystem(endpoint_override="http://objects:8333",
        allow_bucket_creation=True).create_dir("fitline")
    environment: *object-store
    depends_on: [objects]
    healthcheck: {disable: true}

  scheduler:
    <<: *fitline
    profiles: [cluster]
    command: [dask, scheduler, --no-dashboard]
    healthcheck: {disable: true}

  dask-worker:
    <<: *fitline
    profiles: [cluster]
    command: [dask, worker, "tcp://scheduler:8786", --no-dashboard]
    environment: *object-store
    depends_on: [scheduler]
    deploy: {replicas: 2}
    healthcheck: {disable: true}

volumes:
  data:
  backups:
  postgres:
  objects:
