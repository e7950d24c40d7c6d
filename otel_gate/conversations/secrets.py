"""A conversation's secrets, numbered as they become known. A number shows which are equal, and nothing else."""

from collections.abc import Iterable, Mapping

from otel_gate.conversations.occurrences import places_of
from otel_gate.model.placeholders import MARK, NUMBERED, UNNUMBERED, placeholder, replace
from otel_gate.model.secrets import KnownSecrets, Secret, forms_of

MAX_SECRETS = 256  # any more get no number, and are masked only where they are found
_FORM_BYTES = 300


class Secrets:
    def __init__(self, last: int = 0) -> None:
        self.known: KnownSecrets = ()
        self.numbers: dict[str, int] = {}  # by each form of each value
        self.last, self.size = last, 0
        self._marks: dict[str, int] = {}

    def learn(self, found: Iterable[Secret], most: int = MAX_SECRETS) -> bool:
        """Whether any is new."""
        before, new = self.known, list(dict.fromkeys(secret for secret in found if secret.mark not in self._marks))
        new = [secret for secret in new if self.last < most or secret.value in self.numbers][: 2 * MAX_SECRETS]
        values = [secret.value for secret in new]
        # One that is a part of another comes after it.
        for secret in sorted(new, key=lambda secret: sum([bool(places_of(secret.value, each)) for each in values])):
            if (number := self.numbers.get(secret.value)) is None:
                if self.last >= most:
                    continue
                number = self.last = self.last + 1
                for form in forms_of(secret.value):
                    self.numbers.setdefault(form, number)
                    self.size += form.__sizeof__() + _FORM_BYTES
            self._marks[secret.mark] = number
            self.known += (secret,)
        return self.known is not before

    def mask(self, text: str, after: int = 0) -> str:
        """One at a time and in order, so that a text ends the same whether they were known at once or one by one.

        A text that has been masked needs only those `after` the last that was known then.
        """
        text = MARK.sub(lambda mark: _placeholder(self._marks.get(mark[0])), text)
        found = [(number, -len(form), form) for form, number in self.numbers.items() if number > after and form in text]
        for number, _, form in sorted(found):
            text = _replaced(text, form, number)
        return text


def renumbered(text: str, numbers: Mapping[int, int]) -> str:
    """For a text that moves to another conversation."""
    return NUMBERED.sub(lambda old: _placeholder(numbers.get(int(old[1]))), text)


def _replaced(text: str, form: str, number: int) -> str:
    return replace(text, places_of(form, text), lambda _: placeholder(number))


def _placeholder(number: int | None) -> str:
    return UNNUMBERED if number is None else placeholder(number)
