import typer
from typer.testing import CliRunner


def invoke(command, *arguments):
    """Run a command in this process, which is much quicker than starting another."""
    app = typer.Typer()
    app.command()(command)
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done
