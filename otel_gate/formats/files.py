"""Reads a trace file of any known format, telling the format from the content."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, Protocol

import msgspec

from otel_gate.formats import console, flat, jaeger, json_text, otlp_json
from otel_gate.formats.json_text import MAX_DOCUMENT_BYTES, TOO_DEEP, TOO_LARGE, BadText
from otel_gate.model.errors import GateError
from otel_gate.model.span import Record, Span

Batch = list[Span] | list[Record]


class _Format(Protocol):
    def recognises(self, document: Mapping[str, msgspec.Raw]) -> bool: ...

    def read(self, block: bytes | bytearray) -> Iterable[Batch]:
        """Decode documents separated by white space. Raises ValueError, before any batch is given, if one is bad."""


_FORMATS: tuple[_Format, ...] = (otlp_json, jaeger, console, flat)
_HEAD_BYTES = 4096
_UNREADABLE = {
    rb"\xff\xfe|\xfe\xff|[\[{]\x00|\x00[\[{]|\x00\x00\xfe\xff": "UTF-16 or UTF-32 text; save it as UTF-8",
    rb"(?s)(....)?\x28\xb5\x2f\xfd": "compressed with zstd; only gzip is read",
    rb"PK\x03\x04": "a zip archive; unpack it first",
}
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_AT_BYTE = re.compile(r"\(byte (\d+)\)$")
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw])


def read_file(stream: BinaryIO, name: str) -> Iterator[Batch]:
    """Stream a file's spans or flat records. Each list of spans is in closing order. Raises GateError."""
    try:
        read: Callable[[int], bytes] = stream.read
        head = read(_HEAD_BYTES)
        if head.startswith(b"\x1f\x8b"):
            read = gzip.GzipFile(fileobj=_rejoined(head, read)).read
            head = read(_HEAD_BYTES)
        for magic, cause in _UNREADABLE.items():
            if re.match(magic, head):
                raise GateError(f"{name}:1: {cause}")
        # A request starts with the byte of a line feed, and a length prefix with a byte lower than any in text.
        if head[:1] <= b"\n" and _BINARY.search(head):
            batches = _protobuf(_rejoined(head, read).read, head[0] != ord("\n"), name)
        else:
            batches = _json(head.removeprefix(codecs.BOM_UTF8), read, name)
        yield from filter(None, batches)
    except EOFError:
        raise GateError(f"{name}: truncated gzip: the file ends before its compressed data does") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise GateError(f"{name}: corrupt gzip: {error}") from None
    except OSError as error:
        raise GateError(f"{name}: {error.strerror or error}") from None


def _json(head: bytes, read: Callable[[int], bytes], name: str) -> Iterator[Batch]:
    line, format_ = 1, None
    try:
        for block in json_text.blocks(head, read):
            if block and not block.isspace():
                try:
                    format_ = format_ or _format_of(block)
                    batches = format_.read(block)
                except (ValueError, RecursionError):
                    format_, batches = None, _one_by_one(block)
                yield from batches
            line += block.count(b"\n")
    except BadText as error:
        raise GateError(f"{name}:{line + error.line}: {error}") from None


def _one_by_one(block: bytearray) -> Iterator[Batch]:
    """Find the document at fault. There is none when the block only mixes formats or holds half an emoji."""
    for start, end in json_text.extents(block):
        document = json_text.without_lone_surrogates(block[start:end])
        try:
            document.decode()
            yield from _format_of(document).read(document)
        except UnicodeDecodeError as error:
            raise BadText("not UTF-8 text", block.count(b"\n", 0, start + error.start)) from None
        except (ValueError, RecursionError) as error:
            cause = TOO_DEEP if isinstance(error, RecursionError) else str(error).replace("`$[0]", "`$")
            # Python's json module writes these, and is alone in reading them.
            if (at := _AT_BYTE.search(cause)) and document.startswith((b"NaN", b"Infinity"), int(at[1])):
                cause, start = "NaN and Infinity are not JSON; write null or a number", start + int(at[1])
            raise BadText(cause, block.count(b"\n", 0, start)) from None


def _format_of(block: bytes | bytearray) -> _Format:
    try:
        document = _top_level.decode_lines(block)[0]
    except msgspec.ValidationError:
        raise ValueError("not a known format: expected a JSON object") from None
    for format_ in _FORMATS:
        if format_.recognises(document):
            return format_
    raise ValueError(
        "not a known format: expected OTLP/JSON, a Jaeger or Tempo download, console-exporter spans, "
        f"or a flat record with some of {', '.join(Record.__struct_fields__)}"
    )


def _protobuf(read: Callable[[int], bytes], prefixed: bool, name: str) -> Iterator[Batch]:
    """One request, or the Collector's file exporter's form: each request after its length in four bytes."""
    from otel_gate.formats import protobuf

    for number in itertools.count(1):
        try:
            if not prefixed:
                size = len(data := read(MAX_DOCUMENT_BYTES + 1))
            elif prefix := read(4):
                size = int.from_bytes(prefix.ljust(4, b"\x01"))
                data = read(size) if size <= MAX_DOCUMENT_BYTES else b""
            else:
                return
            if size > MAX_DOCUMENT_BYTES:
                raise ValueError(TOO_LARGE)
            if len(data) < size:
                raise ValueError("the file ends inside a length-prefixed protobuf request")
            yield protobuf.read(data)
            if not prefixed:
                return
        except ValueError as error:
            raise GateError(f"{name}: request {number}: {error}") from None


def _rejoined(head: bytes, read: Callable[[int], bytes]) -> BinaryIO:
    """The whole stream again after its head was looked at: standard input cannot seek."""
    start = io.BytesIO(head)

    class Rejoined(io.RawIOBase):
        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            data = start.read(len(buffer)) or read(len(buffer))
            buffer[: len(data)] = data
            return len(data)

    return io.BufferedReader(Rejoined())
