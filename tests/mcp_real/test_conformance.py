import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.real


@pytest.mark.skipif(
    sys.platform != "linux", reason="keeps the suite's mocks in a network namespace"
)
@pytest.mark.parametrize(
    ("side", "revision", "count"),
    [
        ("client", "2025-11-25", 18),
        ("client", "2026-07-28", 32),
        ("server", "2025-11-25", 30),
        ("server", "2026-07-28", 37),
    ],
)
def test_every_required_scenario_passes(npm, tmp_path, side, revision, count):
    listed = npm / "@modelcontextprotocol" / "conformance" / "requirements" / f"{revision}.yaml"
    required = yaml.safe_load(listed.read_text(encoding="utf-8"))[side]
    script = Path(__file__).with_name(f"conformance_{side}.py")
    command = shlex.join([sys.executable, str(script), "conformance", revision])
    suite = subprocess.run(
        ["unshare", "--map-root-user", "--net", "sh", "-c", f"ip link set lo up && exec {command}"],
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
    )
    extra = ["auth/client-credentials-basic"] if side == "client" else []
    missed = [name for name in required + extra if f"✓ {name}:" not in suite.stdout]
    assert (len(required), missed, suite.returncode) == (count, [], 0), suite.stdout + suite.stderr
