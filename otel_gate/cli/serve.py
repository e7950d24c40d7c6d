"""`otel-gate serve`."""

import os
from typing import Annotated

from otel_gate.cli.common import (
    BudgetOption,
    ConfigOption,
    JudgeModelOption,
    JudgePriceOption,
    QueueOption,
    TlsCertOption,
    TlsKeyOption,
    option,
    settings_from,
)


def serve(
    grpc: Annotated[str | None, option("HOST:PORT", "OTLP/gRPC address. [default: 127.0.0.1:4317]")] = None,
    http: Annotated[
        str | None, option("HOST:PORT", "OTLP/HTTP, /metrics and /healthz. [default: 127.0.0.1:4318]")
    ] = None,
    forward: Annotated[str | None, option("URL", "Next hop: http(s)://HOST:PORT or grpc(s)://HOST:PORT.")] = None,
    forward_headers: Annotated[str | None, option("NAME=VALUE,...", "Headers for the next hop.")] = None,
    forward_ca: Annotated[str | None, option("FILE", "Trust these PEM certificates for the next hop.")] = None,
    forward_compression: Annotated[str | None, option("gzip|none", "For the next hop. [default: gzip]")] = None,
    queue: QueueOption = None,
    judge: Annotated[str | None, option("JUDGE", "Also judge the queue here: auto, jev or provider:model.")] = None,
    budget: BudgetOption = None,
    judge_price: JudgePriceOption = None,
    judge_model: JudgeModelOption = None,
    token: Annotated[
        str | None, option("TOKEN", "Bearer token that senders need. OTEL_GATE_TOKEN keeps it out of `ps`.")
    ] = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
    config: ConfigOption = None,
) -> None:
    """Run the gate as an OTLP server: tag spans, queue the uncertain ones and forward all of them.

    With --queue none it only tags and meters.
    """
    settings = settings_from(**locals())
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # the gate reports each fault once; gRPC would on every try
    import asyncio

    from otel_gate.sidecar import service

    asyncio.run(service.serve(settings))
