"""Generated requests, valid and not, against the API's own OpenAPI document."""

import subprocess
import sys

import pytest
from console.hosting import decide, start

pytestmark = pytest.mark.real
# It pins an older jsonschema-rs than rienda does, so it has an environment of its own.
SCHEMATHESIS = [sys.executable, "-m", "uv", "tool", "run", "--quiet", "schemathesis==4.32.5"]
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)
CONFIG = """
[dictionaries.runs]
values = {runs}
[dictionaries.pending]
values = {pending}
[parameters]
"path.run_id" = {{ dictionary = "runs", probability = 0.7 }}
"path.pending_id" = {{ dictionary = "pending", probability = 0.7 }}
"query.follow" = "false"  # A waiting run's stream never ends.
"""


def test_no_request_gives_a_server_error(serve, tmp_path):
    site = serve()
    client = site.client()
    runs = [start(client, task) for task in ("pay 400", "ask", "Pay the invoice") * 4]
    runs += [start(client, "Pay the invoice", plan=True) for _ in range(4)]
    decide(client, runs[0])
    (tmp_path / "schemathesis.toml").write_text(
        CONFIG.format(
            runs=[r["id"] for r in runs[:5]], pending=[r["pending"][0]["id"] for r in runs]
        ),
        encoding="utf-8",
    )
    ended = subprocess.run(
        [
            *(*SCHEMATHESIS, "run", f"{site.url}/openapi.json", "--checks", CHECKS),
            *("--header", f"Authorization: Bearer {site.token('ops')}"),
            *("--seed", "1", "--max-examples", "25", "--phases", "coverage,fuzzing"),
        ],
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
    )
    print(ended.stdout)
    assert ended.returncode == 0, ended.stderr
    assert "Tested: 12" in ended.stdout
