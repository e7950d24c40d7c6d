"""`judge measure` and `judge compare` on a queue's conversations."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import typer

from otel_gate.cli.common import Format, one_line, option, settings_from
from otel_gate.cli.selection import filter_of
from otel_gate.model.errors import GateError, SettingsError
from otel_gate.pages.figures import counted
from otel_gate.store import open_queue
from otel_gate.store.scope import Scope, stored_name

LabelledOption = Annotated[
    bool, typer.Option("--labelled", help="Ask about the queue's labelled conversations, and list the disagreements.")
]
LatestOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Ask about the queue's latest N conversations.")
]
CriterionOption = Annotated[list[str] | None, option("NAME=SENTENCE", "Add this to the criteria; repeat it for more.")]
MaxCostOption = Annotated[float | None, option("USD", "The most to spend, in all. --labelled and --latest need it.")]
ConcurrencyOption = Annotated[int | None, option("N", "Conversations at a time. [default: 8]")]

log = logging.getLogger(__name__)


class TrialFlags(NamedTuple):
    labelled: bool
    latest: int | None
    criterion: list[str] | None
    max_cost: float | None
    queue: str | None
    service: list[str] | None
    version: str | None
    since: str | None
    until: str | None
    user: str | None
    concurrency: int | None

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "TrialFlags | None":
        """None when the command is to run on items."""
        flags = cls(*(arguments[name] for name in cls._fields))
        if not (flags.labelled or flags.latest):
            if given := [name for name in cls._fields[2:] if arguments[name] not in (None, [])]:
                raise GateError(f"--{given[0].replace('_', '-')} needs --labelled or --latest")
            return None
        if arguments["items"]:
            raise GateError("--items cannot go with --labelled or --latest, which read the queue")
        if arguments.get("html"):
            raise GateError("--html cannot go with --labelled or --latest; use --format json")
        return flags


def run_trial(flags: TrialFlags, names: Sequence[str | None], format: Format, config: Path | None, **more: Any) -> None:
    """A name of None stands for the judge in the settings."""
    from otel_gate.judge import Judge
    from otel_gate.review.trial import Trial, choose
    from otel_gate.review.trial_report import lines_of, report_of
    from otel_gate.worker.judges import Judges

    if flags.max_cost is None:
        raise GateError("these calls are outside the budget, so give --max-cost USD")
    if not 0 <= flags.max_cost < math.inf:
        raise GateError("--max-cost must be a number of USD, 0 or more")
    criteria = settings_from(config).criteria | dict(map(_criterion, flags.criterion or ()))
    settings = settings_from(config, queue=flags.queue, concurrency=flags.concurrency, criteria=criteria, **more)
    if not (flags.labelled or criteria):
        raise GateError("--latest needs something to look for: give --criterion NAME=SENTENCE, or --labelled")
    wanted = filter_of(flags.version, flags.since, flags.until, flags.user)
    judges = [Judges(settings, Judge.from_settings(settings, None if n == settings.judge else n)) for n in names]
    with open_queue(settings, "read", Scope(flags.service or None)) as queue:
        if unknown := set(map(stored_name, flags.service or ())).difference(queue.services()):
            raise GateError(f"{queue.name} has no service named {min(unknown)}")
        if not (samples := choose(queue, wanted, flags.labelled, flags.latest)):
            raise GateError(f"{queue.name} has no {'labelled ' * flags.labelled}conversation that passes the filters")
        services, asked = ", ".join(sorted({each.service for each in samples})), counted(len(samples), "conversation")
        log.info("%s", one_line(f"asking {' and '.join(each.name for each in judges)} about {asked} of {services}"))
        trial = Trial(judges, samples, flags.max_cost)
        trial.run(queue, settings.concurrency)
    report = report_of(trial, criteria)
    if format is Format.json:
        print(json.dumps(msgspec.to_builtins(report), indent=2))
    else:
        print("\n".join(map(one_line, lines_of(report))))
    if report.stopped:
        raise GateError(f"the trial stopped early: {report.stopped}")
    for judge in report.judges:
        if judge.errors and not (judge.answered.conversations or judge.answered.labels):
            raise GateError(f"no conversation was answered: {judge.errors[0].error}")


def _criterion(text: str) -> tuple[str, str]:
    name, _, sentence = map(str.strip, text.partition("="))
    if not (name and sentence):
        raise SettingsError('--criterion: write a name and a sentence, as "language=Always answer in French."')
    return name, sentence
