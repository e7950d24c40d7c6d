"""Words and values in any script, and whether a conversation's sources have them."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from otel_gate.model.conversation import Line

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
_WORDS = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]").findall
_ASCII_WORDS = bytes(ord(chr(code).lower()) if code < 128 and chr(code).isalnum() else 32 for code in range(256))
_VALUES = re.compile(r"[\w@./:#-]{4,}", re.ASCII).findall
_LOOKS_LIKE_A_VALUE = re.compile(r"[\d@]|://").search
_MOST_REMEMBERED = 2_000_000  # characters, about the largest context. Past that, sources start afresh.

Word = bytes
WordPair = tuple[Word, Word]


def words_of(text: str) -> list[Word]:
    """In lower case, with full-width letters and digits in their usual forms."""
    text = text.replace("\\n", " ")  # as JSON writes a line break
    if text.isascii():
        return text.encode().translate(_ASCII_WORDS).split()
    return " ".join(_WORDS(unicodedata.normalize("NFKC", text).lower())).encode().split()


def values_in(text: str) -> set[str]:
    """What is too specific to be chance: four characters or more, with a digit, an @ or a URL's ://."""
    found = _VALUES(unicodedata.normalize("NFKC", text.replace("\\n", " ")))
    return {value.strip(".:") for value in filter(_LOOKS_LIKE_A_VALUE, found)}


class SeenText:
    """What the agent has been told so far: instructions, messages and results. Each is read once, when first needed."""

    def __init__(self) -> None:
        self.tokens = self._length = 0
        self._digests: set[str] = set()
        self._unread: list[str] = []
        self._unpaired: list[list[Word]] = []
        self._words: set[Word] = set()
        self._pairs: set[WordPair] = set()
        self._instructions: list[str] = []

    def add(self, line: Line, text: str) -> None:
        if line.digest not in self._digests:
            self._digests.add(line.digest)
            self.tokens += line.tokens
            is_shared = line.role == "instructions" and len(self._instructions) < 4
            (self._instructions if is_shared else self._unread).append(text)

    def have(self, words: list[Word]) -> bool:
        """Whether these words, such as the parts of an address, stand together in a source."""
        return not (self.lacking(set(words)) or (len(words) > 1 and self.lacking_pairs(set(pairwise(words)))))

    def lacking(self, words: set[Word]) -> set[Word]:
        self._read()
        words = words - self._words
        for text in self._instructions:
            words = words - _shared(text)[0]
        return words

    def lacking_pairs(self, pairs: set[WordPair]) -> set[WordPair]:
        self._read()
        while self._unpaired:
            self._pairs.update(pairwise(self._unpaired.pop()))
        pairs = pairs - self._pairs
        for text in self._instructions:
            pairs = pairs - _shared(text)[1]
        return pairs

    def _read(self) -> None:
        for text in self._unread:
            if self._length > _MOST_REMEMBERED:
                self._length, self._unpaired, self._words, self._pairs = 0, [], set(), set()
            self._length += len(text)
            self._unpaired.append(words := words_of(text))
            self._words.update(words)
        self._unread.clear()


@lru_cache(maxsize=16)
def _shared(instructions: str) -> tuple[set[Word], set[WordPair]]:
    """Many conversations have the same instructions."""
    words = words_of(instructions)
    return set(words), set(pairwise(words))
