"""`otel-gate demo`."""

import sys
from typing import Annotated

import typer

from otel_gate.cli.review import PORT, BrowserOption, PortOption


def demo(
    review: Annotated[bool, typer.Option("--review", help="Open the review page on two scripted releases.")] = False,
    port: PortOption = PORT,
    browser: BrowserOption = True,
) -> None:
    """Run a scripted agent through the gate. Needs no key and no network."""
    if review:
        from otel_gate.demo.review import show_review

        show_review(port, browser and sys.stdout.isatty())
    else:
        from otel_gate.demo.problems import show_problems
        from otel_gate.demo.show import show

        show()
        show_problems()
