"""Output tokens, time and format failures of the emulation, beside system-one-adapter, on one llama.cpp server.

    python -m tests.bench.emulation [CALLS]

Each side answers the same three questions about CALLS (default 100) distinct states, keeping the prompt cache warm.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import msgspec
from system_one_adapter import SystemOneAdapterClient
from system_one_adapter.providers.openai import OpenAIProvider
from typesafe_sdk import TypeSafeError

from otel_gate.judge import FormatError, Judge
from otel_gate.judge.measure.items import read_items
from tests.integration.llama_server import MODEL, llama_server


class Call(NamedTuple):
    input_tokens: int | None
    output_tokens: int | None
    malformed: int


def ours(judge):
    def ask(state, questions):
        try:
            receipt = judge.ask(state, questions)
        except FormatError as error:
            receipt = error.receipt
        return Call(receipt.input_tokens, receipt.output_tokens, receipt.format_failures)

    return ask


class RecordingProvider(OpenAIProvider):
    """The adapter reports no tokens for a reply that it cannot read."""

    def request(self, *args, **kwargs):
        self.last = super().request(*args, **kwargs)
        return self.last


def adapter(url, mode):
    provider = RecordingProvider(MODEL, base_url=f"{url}/v1", api_key="none")
    client = SystemOneAdapterClient(structured_outputs=True, llm_answer_mode=mode, model=provider)

    def ask(state, questions):
        provider.last, malformed = None, 0
        try:
            client.system_one(state, msgspec.to_builtins(questions))
        except TypeSafeError:
            malformed = 1
        last = provider.last
        return Call(last and last.input_tokens, last and last.output_tokens, malformed)

    return ask


def main(count=100):
    items = read_items(None, None)
    with tempfile.TemporaryDirectory() as folder, llama_server(Path(folder), threads=1) as url:
        sides = {
            "otel-gate, grammar": ours(Judge(f"llamacpp:{MODEL}", url=url)),
            "otel-gate, JSON schema": ours(Judge(f"compatible:{MODEL}", url=url)),
            "adapter, probabilities": adapter(url, "probabilities"),
            "adapter, picks only": adapter(url, "discrete"),
        }
        calls, seconds = {name: [] for name in sides}, {name: [] for name in sides}
        # Taking turns by the round spreads a busy machine's noise over all sides.
        for start in range(0, count, len(items)):
            for name, ask in sides.items():
                for number, item in enumerate(items[: count - start], start):
                    started = time.perf_counter()
                    calls[name].append(ask({"step": number, **item.state}, item.questions))
                    seconds[name].append(time.perf_counter() - started)
            print(f"{min(start + len(items), count)} of {count}", file=sys.stderr, flush=True)
    print(f"{'':24}{'calls':>6}{'malformed':>11}{'tokens in':>11}{'tokens out':>12}{'most out':>10}{'seconds':>9}")
    for name, made in calls.items():
        read, written = zip(*(call[:2] for call in made if call.output_tokens is not None), strict=True)
        print(
            f"{name:24}{len(made):6}{sum(call.malformed for call in made):11}{statistics.median(read):11.0f}"
            f"{statistics.median(written):12.0f}{max(written):10}{statistics.median(seconds[name]):9.2f}"
        )
    print("Tokens and seconds are medians. The adapter's picks come with no probability.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
