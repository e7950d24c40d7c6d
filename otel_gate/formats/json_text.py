"""Cuts a stream of JSON into blocks of whole documents, so that each block is decoded in one call."""

import json
import re
from collections.abc import Callable, Iterator

BLOCK_BYTES = 1 << 18
MAX_DOCUMENT_BYTES = 256 << 20
TOO_LARGE = f"too large: one document is over {MAX_DOCUMENT_BYTES >> 20} MiB; write one request or record a line"
TOO_DEEP = "JSON is nested too deep"

# Inside a document a comma stands between two objects, and no string holds a raw line feed.
_BETWEEN_DOCUMENTS = re.compile(rb"\}[ \t\r]*+\n\s*+(?=\{)")
_UNFINISHED_TOKEN = re.compile(r"[\w\\.+-]{0,12}")
_SPACE = re.compile(r"[ \t\r\n]*")
_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2})|.)")
# Only the end of a value is wanted from this decoder, so it converts no integers and keeps no objects.
_scan = json.JSONDecoder(parse_int=len, object_pairs_hook=len).raw_decode


class BadText(ValueError):
    """A fault that lies `line` lines below the start of the block being read."""

    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


class _CutShort(BadText):
    def __init__(self, text: str, start: int) -> None:
        super().__init__("not valid JSON: it is cut short", text.count("\n", 0, start))


def blocks(head: bytes, read: Callable[[int], bytes]) -> Iterator[bytearray]:
    """Yield all of the text, in blocks of documents separated by white space. A top-level array is unwrapped."""
    buffer = bytearray(head)
    while not buffer.strip():
        yield buffer
        if not (buffer := bytearray(read(BLOCK_BYTES))):
            return
    start = len(buffer) - len(buffer.lstrip())
    if buffer[start] == ord("["):
        yield from _elements(buffer, read)
    elif buffer[start] == ord("{"):
        yield from _documents(buffer, read)
    else:
        raise BadText(
            "not a known format: expected JSON objects, a JSON array or OTLP protobuf", buffer.count(b"\n", 0, start)
        )


def extents(block: bytearray) -> Iterator[tuple[int, int]]:
    """Where each document of a block starts and ends. Slow: this is for finding the one at fault."""
    text, end = block.decode("latin-1"), 0
    while (start := _skip_space(text, end)) < len(text):
        end = _end_of_value(text, start)
        yield start, end


def without_lone_surrogates(text: bytes | bytearray) -> bytes:
    """JavaScript writes half of an emoji where it cut a string short. As in the Collector, it reads as U+FFFD."""
    return _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], text)


def _documents(buffer: bytearray, read: Callable[[int], bytes]) -> Iterator[bytearray]:
    while more := read(BLOCK_BYTES):
        searched = max(len(buffer) - 64, BLOCK_BYTES)
        buffer += more
        if boundary := _BETWEEN_DOCUMENTS.search(buffer, searched):
            rest = buffer[boundary.end() :]
            del buffer[boundary.end() :]
            yield buffer
            buffer = rest
        elif len(buffer) > MAX_DOCUMENT_BYTES:
            start = max((found.end() for found in _BETWEEN_DOCUMENTS.finditer(buffer, 0, BLOCK_BYTES)), default=0)
            raise BadText(TOO_LARGE, buffer.count(b"\n", 0, start))
    yield buffer


def _elements(buffer: bytearray, read: Callable[[int], bytes]) -> Iterator[bytearray]:
    """Blank out the brackets and commas of top-level arrays, which keeps every element on its line."""
    inside = False
    while True:
        # Doubling keeps the work linear when one element spans many reads.
        more = read(max(BLOCK_BYTES, len(buffer)))
        buffer += more
        text, done = buffer.decode("latin-1"), 0
        try:
            while (end := _skip_space(text, done)) < len(text) or inside:
                if inside and not text.startswith("]", end):
                    end = _skip_space(text, _end_of_value(text, end))
                if end == len(text):
                    raise _CutShort(text, end - 1)
                if text[end] not in (expected := ",]" if inside else "["):
                    raise BadText(f"not valid JSON: expected {' or '.join(expected)}", text.count("\n", 0, end))
                inside = text[end] != "]"
                buffer[end], done = ord(" "), end + 1
            done = len(text)
        except _CutShort:
            if not more:
                raise
            if len(buffer) - done > MAX_DOCUMENT_BYTES:
                raise BadText(TOO_LARGE) from None
        del text
        yield buffer[:done]
        del buffer[:done]
        if not more:
            return


def _skip_space(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start


def _end_of_value(text: str, start: int) -> int:
    try:
        return _scan(text, start)[1]
    except RecursionError:
        raise BadText(TOO_DEEP, text.count("\n", 0, start)) from None
    except json.JSONDecodeError as error:
        if _UNFINISHED_TOKEN.fullmatch(text, error.pos) or error.msg.startswith("Unterminated"):
            raise _CutShort(text, start) from None
        # A line that was cut short shows its fault only at its end, or after the next record has begun.
        ran_on = text.find("\n{", start, error.pos + 1) >= 0
        if ran_on or text[error.pos] in "\r\n":
            line = text.count("\n", 0, start if ran_on else error.pos)
            raise BadText("not valid JSON: it is cut short", line) from None
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise BadText(
            f"not valid JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}", error.lineno - 1
        ) from None
