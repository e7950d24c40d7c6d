"""`otel-gate demo`: a scripted agent to run through the real processor."""
