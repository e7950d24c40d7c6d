"""Trace and span ids as JSON writers spell them."""

import base64

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8


def id_bytes(text: str, size: int) -> bytes:
    """OTLP/JSON asks for hex, but protobuf's own JSON printer writes base64. The lengths never coincide."""
    try:
        if len(text) == 2 * size:
            value = bytes.fromhex(text)
        else:
            value = base64.b64decode(text.rstrip("=") + "=" * (-size % 3), altchars="-_", validate=True)
    except ValueError:
        value = b""
    if len(value) != size:
        raise ValueError(f"a {'trace' if size == TRACE_ID_BYTES else 'span'} id must be {size} bytes in hex or base64")
    return value


def id_hex(text: str, size: int) -> str:
    return id_bytes(text, size).hex()


def optional_hex(text: str | None, size: int) -> str:
    """An id that is not set is absent, empty or all zeros."""
    return id_hex(text, size) if text and text.strip("0") else ""


def parent_hex(text: str | None) -> str:
    return optional_hex(text, SPAN_ID_BYTES)
