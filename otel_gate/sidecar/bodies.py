"""Reads a request's body and undoes its compression, within the size limit, for either transport."""

import asyncio
import io
import mmap
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import cramjam

from otel_gate.sidecar.protocol import (
    MAX_REQUEST_BYTES,
    TIMEOUT_SECONDS,
    Refusal,
    ReserveBytes,
    ResponseStatus,
    incomplete,
    too_large,
    undecodable,
)

_SNAPPY_STREAM = b"\xff\x06\x00\x00sNaPpY"


def _unsnap(packed: bytes, room: mmap.mmap) -> int:
    """Under this one name the Collector sends a block over HTTP and a stream over gRPC."""
    if packed.startswith(_SNAPPY_STREAM):
        return cramjam.snappy.decompress_into(packed, room)
    if cramjam.snappy.decompress_raw_len(packed) > MAX_REQUEST_BYTES:
        raise too_large()
    return cramjam.snappy.decompress_raw_into(packed, room)


# Everything that the Collector's exporters can send.
DECOMPRESSORS: dict[str, Callable[[bytes, mmap.mmap], int]] = {
    "gzip": cramjam.gzip.decompress_into,
    "deflate": cramjam.zlib.decompress_into,
    "zlib": cramjam.zlib.decompress_into,
    "zstd": cramjam.zstd.decompress_into,
    "snappy": _unsnap,
    "x-snappy-framed": cramjam.snappy.decompress_into,
    "lz4": cramjam.lz4.decompress_into,
}


class Body(NamedTuple):
    data: bytes
    compression: str | None = None
    is_json: bool = False


def compression_named(header: str) -> str | None:
    name = header.strip().lower()
    if name in ("", "identity"):
        return None
    if name not in DECOMPRESSORS:
        raise Refusal(
            ResponseStatus.WRONG_ENCODING, "undecodable", f"compress with {', '.join(DECOMPRESSORS)} or nothing"
        )
    return name


async def read(next_chunk: Callable[[], Awaitable[bytes]], claim: ReserveBytes) -> bytes:
    """Room is claimed as bytes arrive, so a sender that stalls holds only what it has sent."""
    data = io.BytesIO()  # which grows in place, and hands its bytes over without a copy
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while chunk := await next_chunk():
                if data.tell() + len(chunk) > MAX_REQUEST_BYTES:
                    raise too_large()
                claim(len(chunk))
                data.write(chunk)
    except OSError:
        raise incomplete() from None
    return data.getvalue()


def decompressed(packed: bytes, compression: str) -> bytes:
    # The system backs only the pages that are written, and the decompressor stops at the end of them.
    with mmap.mmap(-1, MAX_REQUEST_BYTES) as room:
        try:
            return room[: DECOMPRESSORS[compression](packed, room) if packed else 0]
        except cramjam.DecompressionError as error:
            if "write whole buffer" in str(error):
                raise too_large() from None
            raise undecodable(f"its {compression} is cut short or corrupt") from None
