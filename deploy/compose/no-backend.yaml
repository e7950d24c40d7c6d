# Goes on top of collector-config/sidecar.yaml. The stack has no trace backend, so the Collector logs a count instead.
exporters:
  otlp_http/backend:
    endpoint: http://unused.invalid
  debug:

service:
  pipelines:
    traces/to-backend:
      exporters: [debug]
    logs/to-backend:
      exporters: [debug]
    logs:
      exporters: [debug]
