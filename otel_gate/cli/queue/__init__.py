"""`otel-gate queue`: read and maintain the judge's queue."""

import typer

from otel_gate.cli.queue import importing, jobs, maintenance, stats

app = typer.Typer(help="Read and maintain the judge's queue.", no_args_is_help=True, rich_markup_mode=None)
app.command()(stats.stats)
app.command("list")(jobs.list_jobs)
app.command()(jobs.show)
app.command()(maintenance.retry)
app.command()(maintenance.purge)
app.command("import")(importing.import_queue)
