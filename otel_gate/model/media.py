"""Inline media, which is most of a large span's bytes and means nothing as text."""

import re
import zlib

# Only one spot in each stride is looked at, so the cost is a small part of reading the text.
_STRIDE = 4096
_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=_-"
_LOOKS_ENCODED = re.compile(r"(?=[^A-Z]{0,63}[A-Z])(?=[^a-z]{0,63}[a-z])(?=\D{0,63}\d)[\w+/-]{64}", re.ASCII).match
_GOES_ON = re.compile(r"[\w+/-]{64}", re.ASCII).match
_REST = re.compile(r"[\w+/=-]*", re.ASCII).match


def without_media(text: str) -> str:
    """Each long run of base64 becomes `[media CHECKSUM]`, so that different images still differ."""
    if len(text) < 2 * _STRIDE:
        return text
    kept: list[str] = []
    done, spot = 0, _STRIDE
    while spot < len(text):
        if _GOES_ON(text, spot) and _LOOKS_ENCODED(text, spot):
            before = text[max(done, spot - _STRIDE) : spot]
            start = spot - len(before) + len(before.rstrip(_ALPHABET))
            start += text[start - 1 : start] == "\\" and (5 if text[start] == "u" else 1)  # the rest of an escape
            # A quote between two spots ends a JSON string, whatever the spots look like.
            while _GOES_ON(text, spot + _STRIDE) and text.find('"', spot, spot + _STRIDE) < 0:
                spot += _STRIDE
            end = rest.end() if (rest := _REST(text, spot)) else spot
            if end - start >= _STRIDE:
                checksum = zlib.crc32(text[end - 256 : end].encode(errors="replace"), end - start)
                kept += text[done:start], f"[media {checksum:08x}]"
                done = end
            spot = max(spot, end)
        spot += _STRIDE
    return "".join([*kept, text[done:]]) if kept else text
