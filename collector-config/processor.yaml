# For services whose spans are already tagged, by GateSpanProcessor or by a gate in their pod:
# every span goes to the backend, only UNCERTAIN ones to your evaluator, and the metrics to Prometheus.
#
#   BACKEND_ENDPOINT=https://traces.example.com:4318 EVALUATOR_ENDPOINT=https://evals.example.com:4318 \
#     otelcol-gate --config processor.yaml
#
# The evaluator does the judging here, so give the processor queue=None.

receivers:
  # Spans that hold prompts are large, so both size limits are raised to 32 MiB.
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 32
      http:
        endpoint: ${env:LISTEN_HTTP:-127.0.0.1:4318}
        max_request_body_size: 33554432

processors:
  # Refuses new data, with a status that clients retry, before the exporters' queues use up the memory.
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024
  # A filter drops what matches: OK and BAD steps, and spans that are not steps and so have no verdict.
  filter/uncertain:
    error_mode: ignore
    trace_conditions:
      - span.attributes["gate.verdict"] != "UNCERTAIN"

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_ENDPOINT}
  # If its queue fills, clients are told to retry, and the backend gets those batches twice.
  otlp_http/evaluator:
    endpoint: ${env:EVALUATOR_ENDPOINT}
  # Keeps serving a process's last values for five minutes after it exits, so short jobs are scraped too.
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-127.0.0.1:8889}
    translation_strategy: UnderscoreEscapingWithSuffixes # the names that the dashboard expects

service:
  pipelines:
    traces/all:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/backend]
    traces/uncertain:
      receivers: [otlp]
      processors: [memory_limiter, filter/uncertain]
      exporters: [otlp_http/evaluator]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [prometheus]
    # The judge's results are log records. Remove this pipeline if the backend takes traces only.
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/backend]
