"""False alarms, and the lines of otel-gate.toml that stop them."""

import json
from collections import Counter
from typing import NamedTuple

from otel_gate.settings import Settings, ToolFacts, table_of_tool
from otel_gate.store.search import Facet
from otel_gate.triage.rules import SWITCHABLE

RECURRING = 2  # labels that say pass


class FalseAlarm(NamedTuple):
    rule: str
    tool: str
    passed: int
    labelled: int
    remedy: str


def remedy(rule: str, tool: str, settings: Settings) -> str | None:
    """The lines keep the rules that the settings have switched off already."""
    if rule not in SWITCHABLE:
        return None
    already = settings.tools.get(tool, ToolFacts()).rules_off if tool else settings.rules_off
    line = f"rules_off = {json.dumps(list(dict.fromkeys([*already, rule])))}"
    return f"[{table_of_tool(tool)}]\n{line}" if tool else line


def recurring(counts: Counter[Facet], settings: Settings) -> list[FalseAlarm]:
    """The alarms that labels have mostly cleared, commonest first."""
    alarms = []
    for facet, passed in counts.most_common():
        match facet:
            case ("alarm", rule, tool, "pass") if lines := remedy(rule, tool, settings):
                failed = counts["alarm", rule, tool, "fail"]
                if passed >= RECURRING and passed > failed:
                    alarms.append(FalseAlarm(rule, tool, passed, passed + failed, lines))
    return alarms
