# `docker compose up` in this folder serves a model on the CPU, with Prometheus and Grafana.
# Settings go in .env; see .env.example and docs/deployment.md.
name: spillway

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  # Unlike the default driver, this one rotates its files.
  logging: {driver: local}

services:
  spillway:
    <<: *service
    image: spillway:cpu
    # No registry has this image.
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    env_file:
      - {path: .env, required: false}
    environment:
      # These may also come from the shell.
      SPILLWAY_MODEL: ${SPILLWAY_MODEL:-}
      SPILLWAY_API_KEY: ${SPILLWAY_API_KEY:-}
      SPILLWAY_NO_GRPC: ${SPILLWAY_NO_GRPC:-}
      HF_TOKEN: ${HF_TOKEN:-}
      # The other services look for it here, whatever .env says.
      SPILLWAY_HOST: 0.0.0.0
      SPILLWAY_HTTP_PORT: 8000
      SPILLWAY_GRPC_PORT: 8001
    ports:
      - ${API_ADDRESS:-127.0.0.1}:${HTTP_PORT:-8000}:8000
      - ${API_ADDRESS:-127.0.0.1}:${GRPC_PORT:-8001}:8001
    volumes:
      - cache:/cache
      - type: bind
        source: ${MODELS_DIR:-./models}
        target: /models
        read_only: true
        # A misspelt folder is an error, not a new empty one.
        bind: {create_host_path: false}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: ${STOP_GRACE_PERIOD:-45s}

  # Nothing waits for Spillway to be healthy, so the dashboard is there during a download.
  prometheus:
    <<: *service
    image: prom/prometheus:v3.13.3
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=${METRICS_RETENTION:-15d}
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:13.2.3
    depends_on: [prometheus]
    environment:
      # There are no accounts, so there is no password: whoever reaches the port may look.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/spillway.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro

  # The first account that is made on its page becomes its administrator.
  open-webui:
    <<: *service
    image: ghcr.io/open-webui/open-webui:v0.12.4
    profiles: [chat]
    depends_on: [spillway]
    environment:
      OPENAI_API_BASE_URL: http://spillway:8000/v1
      OPENAI_API_KEY: ${SPILLWAY_API_KEY:-}
      ENABLE_OLLAMA_API: "false"
    ports:
      - 127.0.0.1:${CHAT_PORT:-3001}:8080
    volumes:
      - open-webui:/app/backend/data

volumes:
  cache:
  prometheus:
  open-webui:
