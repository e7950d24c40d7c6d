"""Results and labels, written to the judged spans in the tools where people read traces. See docs/results.md.

result_sender.py                        takes answers from the store's outbox to one target, on a thread of its own
target.py  evaluation.py                what a target does, and what it is given
phoenix  mlflow  langfuse  events       the targets
webhook.py                              where messages about problems go
"""

from collections.abc import Iterable
from importlib import import_module

from otel_gate.model.errors import SettingsError
from otel_gate.publish.target import Target
from otel_gate.settings import did_you_mean

# Each is a module here, and an extra that installs its client.
TOOLS = {"phoenix": "Phoenix", "mlflow": "MLflow", "langfuse": "Langfuse"}


def open_tools(names: Iterable[str]) -> list[Target]:
    """Checks each one's client and variables, and sends nothing."""
    wanted = (name.strip().lower() for listed in names for name in listed.split(","))
    return [_open(name) for name in dict.fromkeys(filter(None, wanted))]


def _open(name: str) -> Target:
    if name not in TOOLS:
        raise SettingsError(f"results_to: {name!r} is none of {', '.join(TOOLS)}{did_you_mean(name, TOOLS)}")
    try:
        module = import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise SettingsError(f"results_to: {name} needs an extra: pip install 'otel-gate[{name}]' ({error})") from error
    target: Target = getattr(module, TOOLS[name])()
    return target
