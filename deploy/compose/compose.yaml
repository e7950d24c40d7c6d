# An example agent, the Collector, the gate, its queue in PostgreSQL, Prometheus and Grafana:
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 16)" > deploy/compose/.env    # once
#   docker compose -f deploy/compose/compose.yaml up --build      # then open http://127.0.0.1:3000
# No model is called unless you set OTEL_GATE_JUDGE.
name: otel-gate

x-build: &build
  context: ../..
  dockerfile: deploy/Dockerfile

x-password: &password ${POSTGRES_PASSWORD:?choose one, and put it in deploy/compose/.env}

services:
  agent:
    build: *build
    entrypoint: [python, /example/agent.py]
    init: true
    environment:
      OTEL_SERVICE_NAME: support-agent
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    volumes:
      - ./agent.py:/example/agent.py:ro
    depends_on: [collector]

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config, /etc/otelcol/sidecar.yaml, --config, /etc/otelcol/no-backend.yaml]
    environment:
      LISTEN_GRPC: 0.0.0.0:4317
      LISTEN_HTTP: 0.0.0.0:4318
      LISTEN_GATED: 0.0.0.0:4319
      LISTEN_METRICS: 0.0.0.0:8889
      GATE_ENDPOINT: http://gate:4318
    volumes:
      - ../../collector-config/sidecar.yaml:/etc/otelcol/sidecar.yaml:ro
      - ./no-backend.yaml:/etc/otelcol/no-backend.yaml:ro
    # Point your own agent here to see it beside the example.
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318

  gate:
    build: *build
    command: [serve, --grpc, "0.0.0.0:4317", --http, "0.0.0.0:4318", --forward, "http://collector:4319"]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4319
      OTEL_GATE_QUEUE: postgresql://gate@postgres:5432/gate
      PGPASSWORD: *password
      # Passed on from your shell when set there.
      OTEL_GATE_BUDGET:
      OTEL_GATE_JUDGE:
      OTEL_GATE_JUDGE_URL:
      OTEL_GATE_JUDGE_KEY:
      OTEL_GATE_JUDGE_PRICE:
      TYPESAFE_API_KEY:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz', timeout=3)"]
      interval: 10s
    stop_grace_period: 45s
    depends_on:
      collector:
        condition: service_started
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: gate
      POSTGRES_DB: gate
      POSTGRES_PASSWORD: *password # read only when the volume is new
    volumes:
      - postgres:/var/lib/postgresql/data
    # Over TCP, since the server that sets up a new volume answers on the Unix socket and is then stopped.
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, gate]
      interval: 5s
      start_period: 60s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:12.3.0
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/otel-gate.json
      # Anyone who can reach the port may look, and nobody may change anything.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      # No calls home.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/otel-gate.yaml:ro
      - ../grafana/otel-gate.json:/etc/grafana/dashboards/otel-gate.json:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus]

volumes:
  postgres:
  prometheus:
