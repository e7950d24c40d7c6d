"""Attaching to the global tracer provider: by `install()`, or with no code under `opentelemetry-instrument`."""

import logging
import threading
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import metrics, trace
from opentelemetry.sdk.trace import TracerProvider

from otel_gate.model.errors import SettingsError
from otel_gate.processor.span_processor import GateSpanProcessor

_installed: WeakKeyDictionary[TracerProvider, GateSpanProcessor] = WeakKeyDictionary()
_lock = threading.Lock()


def install(**options: Any) -> GateSpanProcessor:
    """Add a GateSpanProcessor with these options to the global provider, once. Later calls return the same one.

    Call it after the service has set its provider; if there is none, one is created. Without a MeterProvider,
    the gate's metrics go by OTLP to where the standard `OTEL_EXPORTER_OTLP_*` variables point.
    """
    with _lock:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(TracerProvider())
        provider = trace.get_tracer_provider()
        if not hasattr(provider, "add_span_processor"):
            raise SettingsError(f"the global tracer provider, a {type(provider).__name__}, takes no span processors")
        sdk: Any = provider
        if sdk not in _installed or (options and _installed[sdk] is GateSpanProcessor.automatic):
            options["meter_provider"] = options.get("meter_provider") or _own_meter_provider(sdk)
            _installed[sdk] = GateSpanProcessor(**options)
            sdk.add_span_processor(_installed[sdk])
        return _installed[sdk]


def _own_meter_provider(tracer_provider: Any) -> metrics.MeterProvider | None:
    """It is not made global, which would stop the service from setting its own later."""
    if "Proxy" not in type(metrics.get_meter_provider()).__name__:  # the API does not export its proxy class
        return None
    from opentelemetry.sdk.metrics import MeterProvider

    from otel_gate.metrics.export import otlp_metric_reader

    reader = otlp_metric_reader()
    return MeterProvider([reader], tracer_provider.resource) if reader else None


class GateInstrumentor:
    """Loaded by `opentelemetry-instrument`. OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=otel_gate leaves it out."""

    def instrument(self, **_: Any) -> None:
        # Creating a provider here would keep the service from setting its own.
        if isinstance(trace.get_tracer_provider(), TracerProvider):
            GateSpanProcessor.automatic = install()
        else:
            logging.getLogger("otel_gate").warning(
                "not attached, as no tracer provider is set up yet: install opentelemetry-distro, "
                "or call otel_gate.install() after setting yours"
            )

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()
