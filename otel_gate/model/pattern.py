"""A few regular expressions that recognise a problem with no model."""

from msgspec import Struct


class Pattern(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A step matches if all the parts that are given hold."""

    title: str
    call: str = ""  # searched in "TOOL_NAME JSON_ARGUMENTS" of each of the step's calls
    says: str = ""  # searched in the step's text
    no_call: bool = False
    after: str = ""  # searched in the earlier messages, a "role: text" line for each
    not_after: str = ""

    @property
    def expressions(self) -> dict[str, str]:
        given = {"call": self.call, "says": self.says, "after": self.after, "not_after": self.not_after}
        return {name: source for name, source in given.items() if source}
