"""The requests that hosted models reject, in the words of their real errors. A model is known by its name."""

import json
import re

_OPENAI_FIELDS = {"model", "messages", "max_tokens", "max_completion_tokens", "temperature", "response_format"}
_OPENAI_FIELDS |= {"logprobs", "top_logprobs", "store", "service_tier"}
_GEMINI_FIELDS = {"model", "messages", "max_tokens", "temperature", "response_format", "reasoning_effort"}
_GEMINI_FIELDS |= {"service_tier"}


def rejection(body):
    """The message of a 400, or None."""
    if "messages" not in body:
        return None
    for family, check in {
        r"gpt-4": _older,
        r"gpt-[5-9]|^o\d": _reasoning,
        "gemini": _gemini,
        "claude": _claude,
    }.items():
        if re.search(family, body.get("model", "")):
            return next(check(body), None)
    return None


def _older(body):
    for field in sorted(body.keys() - _OPENAI_FIELDS):
        yield f"Unrecognized request argument supplied: {field}"
    if "prompt_cache_breakpoint" in json.dumps(body["messages"]):
        yield "prompt_cache_breakpoint is not supported on this model"


def _reasoning(body):
    effort = body.get("reasoning_effort", "medium")
    if "max_tokens" in body and "/" not in body["model"]:
        yield "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    if effort == "none" and not re.search("luna|sol", body["model"]):
        yield "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
    if effort != "none" and body.get("temperature", 1) != 1:
        yield "Unsupported value: 'temperature' does not support 0 with this model."
    if effort != "none" and body.get("logprobs"):
        yield "Unsupported parameter: 'logprobs' is not supported with this model."
    if body.get("top_logprobs", 0) > 5:
        yield "Invalid value for 'top_logprobs': must be less than or equal to 5."


def _gemini(body):
    for field in sorted(body.keys() - _GEMINI_FIELDS):
        yield f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
    if body.get("reasoning_effort") == "none":
        yield "Budget 0 is invalid. This model only works in thinking mode."


def _claude(body):
    if "system" in body and "temperature" in body:
        yield "`temperature` is deprecated for this model."
    if body.get("thinking") == {"type": "disabled"} and "opus-5" in body["model"]:
        yield (
            '"thinking.type.disabled" is not supported for this model. '
            'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
        )
