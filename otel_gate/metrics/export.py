"""OTLP export from the standard `OTEL_*` variables."""

import os

from opentelemetry.sdk.metrics.export import MetricExporter, MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource


def own_resource() -> Resource:
    """For the sidecar and the worker, which are services of their own unless the environment names them."""
    return Resource.create({"service.name": "otel-gate"}).merge(OTELResourceDetector().detect())


def otlp_protocol(signal: str) -> str | None:
    """How to export "METRICS" or "LOGS": "grpc", "http", or None when the environment asks for no export."""

    def variable(name: str) -> str:
        own, shared = (os.environ.get(f"OTEL_EXPORTER_OTLP_{key}", "").strip() for key in (f"{signal}_{name}", name))
        return own or shared

    exporters = os.environ.get(f"OTEL_{signal}_EXPORTER", "").lower().replace(",", " ").split()
    wanted = "otlp" in exporters if exporters else bool(variable("ENDPOINT"))
    if not wanted or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    # The specification's default protocol is HTTP and Python's is gRPC, so with none named the port tells.
    over_grpc = (
        variable("PROTOCOL") == "grpc" if variable("PROTOCOL") else variable("ENDPOINT").rstrip("/").endswith(":4317")
    )
    return "grpc" if over_grpc else "http"


def otlp_metric_reader() -> MetricReader | None:
    if (protocol := otlp_protocol("METRICS")) is None:
        return None
    exporter: MetricExporter
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        exporter = over_grpc.OTLPMetricExporter()
    else:
        from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

        exporter = over_http.OTLPMetricExporter()
    return PeriodicExportingMetricReader(exporter)
