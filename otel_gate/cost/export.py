"""OTLP metric export from the standard `OTEL_*` variables."""

import os

from opentelemetry.sdk.metrics.export import MetricExporter, MetricReader, PeriodicExportingMetricReader


def otlp_metric_reader() -> MetricReader | None:
    """A periodic OTLP reader, or None when the environment asks for none."""
    exporters = [
        name.strip() for name in os.environ.get("OTEL_METRICS_EXPORTER", "").lower().split(",") if name.strip()
    ]
    wanted = "otlp" in exporters if exporters else bool(_variable("ENDPOINT"))
    if not wanted or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    # The specification's default protocol is HTTP and Python's is gRPC, so with none named the port tells.
    protocol = _variable("PROTOCOL") or ("grpc" if _variable("ENDPOINT").rstrip("/").endswith(":4317") else "http")
    exporter: MetricExporter
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        exporter = over_grpc.OTLPMetricExporter()
    else:
        from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

        exporter = over_http.OTLPMetricExporter()
    return PeriodicExportingMetricReader(exporter)


def _variable(name: str) -> str:
    return (
        os.environ.get(f"OTEL_EXPORTER_OTLP_METRICS_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    ).strip()
