import os
import subprocess
import sys
from pathlib import Path

url, [scenario] = os.environ["STAGE_URL"], sys.argv[1:]
os.environ |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_ENABLE_TELEMETRY": "1"}
os.environ |= {"CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1", "OTEL_TRACES_EXPORTER": "otlp"}
os.environ |= {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/spans"}
if scenario != "anthropic":
    os.environ |= dict.fromkeys(("OTEL_LOG_USER_PROMPTS", "OTEL_LOG_TOOL_DETAILS", "OTEL_LOG_TOOL_CONTENT"), "1")
if scenario == "anthropic_beta":
    os.environ |= {"ENABLE_BETA_TRACING_DETAILED": "1", "BETA_TRACING_ENDPOINT": f"{url}/json"}
if scenario != "anthropic_failing":
    Path("parcel.txt").write_text("PX-204: Leeds\n")
[claude] = Path(os.environ["ENVIRONMENT"]).glob("node_modules/@anthropic-ai/claude-code-*/claude")
subprocess.run([claude, "--print", "--model", "claude-sonnet-4-5", "Where is parcel PX-204?"], check=True)
