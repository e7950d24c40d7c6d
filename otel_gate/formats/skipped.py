"""What reading left out, for the report."""

from msgspec import Struct


class Skipped(Struct):
    objects: int = 0  # JSON among spans, such as logs and metrics
    text_lines: int = 0
    files: list[str] = []  # in a folder, those with no spans or records
    cut_short: list[str] = []  # where a file ends inside a span or record

    def notes(self) -> list[str]:
        notes = [f"{place} is cut short and was left out; the file may still be growing." for place in self.cut_short]
        if self.objects:
            notes.append(f"Skipped {_counted(self.objects, 'JSON object')} among the spans, such as logs or metrics.")
        if self.text_lines:
            notes.append(f"Skipped the text that is not JSON on {_counted(self.text_lines, 'line')} among the spans.")
        if self.files:
            names = ", ".join(self.files[:3]) + ", ..." * (len(self.files) > 3)
            notes.append(f"Skipped {_counted(len(self.files), 'file')} with no spans in a known format ({names}).")
        return notes


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
