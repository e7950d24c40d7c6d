"""The gate as an OTLP server: `otel-gate serve`."""
