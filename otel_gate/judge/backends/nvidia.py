"""NVIDIA's hosted models."""

from otel_gate.judge.backends.compatible import OpenAIChat


class Nvidia(OpenAIChat):
    default_url = "https://integrate.api.nvidia.com/v1"
    url_variable = "NVIDIA_BASE_URL"
    key_variable = "NVIDIA_API_KEY"
    has_own_sdk = False
    schema_is_free = True
