"""Keeps the SDK's limit of 128 attributes from costing an OpenInference span its output and token counts.

OpenInference spends several attributes on each message, so a run of a dozen calls passes the limit. The limit is
lifted while such a span is open, and applied again once the gate has read the span whole.
"""

from typing import Any

LIFTED_LIMIT = 10_000  # as on OpenInference's own provider

_KIND = "openinference.span.kind"
# These repeat what input.value and output.value hold, so they are the first to go.
_FLATTENED = ("llm.input_messages.", "llm.tools.", "retrieval.documents.", "reranker.", "embedding.embeddings.")


def lift(span: Any) -> None:
    bounded = span._attributes
    is_openinference = span._instrumentation_scope._name.startswith("openinference") or _KIND in bounded._dict
    if is_openinference and 0 < (bounded.maxlen or 0) < LIFTED_LIMIT:
        bounded.own_limit, bounded.maxlen = bounded.maxlen, LIFTED_LIMIT


def restore(span: Any) -> None:
    """The old dictionary is left whole, because the step reads from it."""
    bounded: Any = getattr(span, "_attributes", None)
    limit = getattr(bounded, "own_limit", None)
    if limit is None or len(whole := bounded._dict) <= limit:
        return
    flattened: list[str] = []
    others: list[str] = []
    for key in whole:
        (flattened if key.startswith(_FLATTENED) else others).append(key)
    others.sort(key=lambda key: key != _KIND)
    bounded._dict = {key: whole[key] for key in (others + flattened)[:limit]}
    bounded.dropped += len(whole) - limit
