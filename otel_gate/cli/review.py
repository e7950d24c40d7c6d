"""`otel-gate review`."""

import sys
from typing import Annotated

import typer

from otel_gate.cli.common import ConfigOption, QueueOption, TlsCertOption, TlsKeyOption, option, settings_from
from otel_gate.store import open_queue

PORT = 4330
PortOption = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="The page's port; 0 for any that is free.")
]
BrowserOption = Annotated[bool, typer.Option(help="Open the page, when run from a terminal.")]


def review(
    queue: QueueOption = None,
    host: Annotated[str, option("ADDRESS", "Any but a loopback address needs a token.")] = "127.0.0.1",
    port: PortOption = PORT,
    browser: BrowserOption = True,
    token: Annotated[
        str | None, option("TOKEN", "What readers sign in with. OTEL_GATE_TOKEN keeps it out of `ps`.")
    ] = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
    config: ConfigOption = None,
) -> None:
    """Serve a web page over the queue: how the agent is doing, its conversations, and labels."""
    from otel_gate.review.server import serve
    from otel_gate.serving.listening import Address

    settings = settings_from(config, queue=queue, token=token, tls_cert=tls_cert, tls_key=tls_key)
    with open_queue(settings, "write") as opened:
        serve(opened, settings, Address(host, port), browser=browser and sys.stdout.isatty())
