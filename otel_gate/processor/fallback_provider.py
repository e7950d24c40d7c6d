"""Records spans for the gate while the service has no global tracer provider.

The global provider can be set only once, so taking that place would stop a tracing tool that is set up later.
"""

from functools import cache
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider


class _Unexported(SpanProcessor):
    """Notes on each span the parent that its children would have had without it."""

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        if trace.get_tracer_provider() is not _provider():
            parent = trace.get_current_span(parent_context)
            span.exported_parent = getattr(parent, "exported_parent", parent)


@cache
def _provider() -> TracerProvider:
    provider = TracerProvider()
    provider.add_span_processor(_Unexported())
    return provider


@cache
def install_fallback_provider() -> None:
    proxy: Any = trace.ProxyTracer
    if not hasattr(proxy, "_tracer"):  # a later API, where only the public way is left
        trace.set_tracer_provider(_provider())
        return
    chosen = proxy._tracer.fget

    def tracer(self: Any) -> Any:
        if (found := chosen(self)) is self._noop_tracer and isinstance(found, trace.NoOpTracer):
            found = self._noop_tracer = _provider().get_tracer(self._instrumenting_module_name)
        return found

    def add_span_processor(processor: SpanProcessor) -> None:
        """A service that adds its exporter to the global provider has chosen this one."""
        trace.set_tracer_provider(_provider())
        _provider().add_span_processor(processor)

    proxy._tracer = property(tracer)
    vars(trace.get_tracer_provider()).update(
        add_span_processor=add_span_processor, force_flush=_provider().force_flush, shutdown=_provider().shutdown
    )


def without_unexported_parent(tracer: Any, context: Context | None) -> Context | None:
    """A span of another provider must not name a parent that its backend will never receive."""
    if (
        not install_fallback_provider.cache_info().currsize or tracer.id_generator is _provider().id_generator
    ):  # one of ours
        return context
    parent = getattr(trace.get_current_span(context), "exported_parent", None)
    return context if parent is None else trace.set_span_in_context(parent, context)
