"""`otel-gate learn` and `otel-gate fit`."""

from pathlib import Path
from typing import Annotated

import typer

from otel_gate.cli.common import ConfigOption, option, printable, settings_from


def fit(
    folders: Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="Labelled sets, one for each agent.")],
    out: Annotated[Path, option("FILE", "Write the weights here.")],
    credit: Annotated[str, option("TEXT", "Where the sets came from, to be kept with the weights.")] = "",
    config: ConfigOption = None,
) -> None:
    """Fit weights like the shipped ones, for any agent, to labelled trace files."""
    from otel_gate.check.labelled import examples_in
    from otel_gate.check.outputs import written
    from otel_gate.ranking import fitting

    settings, examples = settings_from(config, queue="none", judge_price=0), []
    for folder in folders:
        examples += (found := examples_in(folder, settings))
        print(printable(f"{folder}: {len(found):,} steps, of which {sum(each.failed for each in found):,} are faults"))
    model = fitting.fit(examples, credit)
    with written(out, folders) as file:
        file.write(model.as_json())
