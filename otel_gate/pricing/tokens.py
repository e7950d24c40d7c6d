"""How many tokens a text is likely to be, without a tokenizer."""

# Twentieths of a token for a character, by the first byte of its UTF-8, which gives its script away.
# Measured with OpenAI's o200k_base on translated prose; older tokenizers need more for all but Latin.
_WEIGHTS = {
    range(0x00, 0x80): 5,  # ASCII: four characters a token
    range(0xC2, 0xC4): 5,  # Western European letters
    range(0xC4, 0xCE): 16,  # other Latin letters
    range(0xCE, 0xD0): 7,  # Greek
    range(0xD0, 0xD5): 6,  # Cyrillic
    range(0xD5, 0xD8): 8,  # Armenian, Hebrew
    range(0xD8, 0xE2): 7,  # Arabic, Indic scripts, Thai, Georgian, Vietnamese vowels
    range(0xE2, 0xE3): 20,  # punctuation and symbols
    range(0xE3, 0xE4): 13,  # kana
    range(0xE4, 0xEA): 16,  # Chinese characters
    range(0xEA, 0xEE): 13,  # Hangul
    range(0xEE, 0xF0): 18,  # full-width forms
    range(0xF0, 0xF5): 35,  # emoji
}
_BY_BYTE = bytes(next((weight for span, weight in _WEIGHTS.items() if byte in span), 0) for byte in range(256))


def count_tokens(text: str) -> int:
    twentieths = 5 * len(text) if text.isascii() else sum(text.encode(errors="replace").translate(_BY_BYTE))
    return -(-twentieths // 20)
