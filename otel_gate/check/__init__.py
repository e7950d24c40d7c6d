"""The door for trace files: `otel-gate check`."""
