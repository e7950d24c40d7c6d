import os
import subprocess
from pathlib import Path

url = os.environ["STAGE_URL"]
Path("parcel.txt").write_text("PX-204: Leeds\n")
Path(".codex").mkdir()
Path(".codex/config.toml").write_text(f"""
model = "gpt-4o-mini"
model_provider = "stage"
model_providers.stage = {{ name = "openai", base_url = "{url}/v1", env_key = "OPENAI_API_KEY" }}
chatgpt_base_url = "{url}"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false }}
otel.metrics_exporter = "none"
otel.trace_exporter.otlp-http = {{ endpoint = "{url}/spans", protocol = "binary" }}
""")
codex = Path(os.environ["ENVIRONMENT"], "node_modules/.bin/codex")
subprocess.run([codex, "exec", "--skip-git-repo-check", "Where is parcel PX-204?"], check=True)
