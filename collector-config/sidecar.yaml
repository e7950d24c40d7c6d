# Agents in any language -> Collector -> otel-gate -> Collector -> your trace backend.
#
#   BACKEND_ENDPOINT=https://traces.example.com:4318 otelcol-gate --config sidecar.yaml
#   otel-gate serve --grpc 127.0.0.1:4320 --http 127.0.0.1:4321 --forward http://127.0.0.1:4319
#
# The gate hands spans back on a port of their own, whose pipeline ends at the backend. Forwarding them
# to 4317 or 4318 would send them to the gate again, for ever.

receivers:
  # From your services. Spans that hold prompts are large, so both size limits are raised to 32 MiB.
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 32
      http:
        endpoint: ${env:LISTEN_HTTP:-127.0.0.1:4318}
        max_request_body_size: 33554432
  # From the gate only. The limit leaves room for the attributes that it adds.
  otlp/gated:
    protocols:
      http:
        endpoint: ${env:LISTEN_GATED:-127.0.0.1:4319}
        max_request_body_size: 67108864

processors:
  # Refuses new data, with a status that clients retry, before the queues below use up the memory.
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024
  # GenAI log records hold messages and feedback, so they go through the gate. No other log does.
  # A filter drops what matches, and these two conditions are each other's opposite.
  filter/genai:
    error_mode: ignore
    log_conditions:
      - not (IsMatch(log.event_name, "^gen_ai[.]") or IsMatch(log.attributes["event.name"], "^gen_ai[.]"))
  filter/not-genai:
    error_mode: ignore
    log_conditions:
      - IsMatch(log.event_name, "^gen_ai[.]") or IsMatch(log.attributes["event.name"], "^gen_ai[.]")

exporters:
  otlp_http/gate:
    endpoint: ${env:GATE_ENDPOINT:-http://127.0.0.1:4321}
    compression: none
    # One sender keeps a run's batches in order, so the gate has the evidence to settle more steps.
    sending_queue:
      num_consumers: 1
    # Hold spans for as long as the gate is away. A resent batch is not counted twice.
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0s
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
  # Prometheus scrapes this for metrics that the gate, or your services, push by OTLP.
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-127.0.0.1:8889}
    translation_strategy: UnderscoreEscapingWithSuffixes # the names that the dashboard expects

service:
  pipelines:
    # Do not sample or drop spans before the gate: it needs whole runs, and every call's cost.
    traces/to-gate:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/gate]
    # Sample here if you must; gate.verdict makes a good policy. This pipeline has no memory_limiter,
    # because refusing what comes back would stop the gate's queue above from ever draining.
    traces/to-backend:
      receivers: [otlp/gated]
      exporters: [otlp_http/backend]
    metrics:
      receivers: [otlp, otlp/gated]
      processors: [memory_limiter]
      exporters: [prometheus]
    logs/to-gate:
      receivers: [otlp]
      processors: [memory_limiter, filter/genai]
      exporters: [otlp_http/gate]
    # What the gate hands back, and the judge's results. Keep this pipeline even if the backend takes traces only
    # or should not have the prompts: then name an exporter that discards them, such as debug.
    logs/to-backend:
      receivers: [otlp/gated]
      exporters: [otlp_http/backend]
    logs:
      receivers: [otlp]
      processors: [memory_limiter, filter/not-genai]
      exporters: [otlp_http/backend]
