"""What a new user does: install outside the checkout, and run the demo on the embedded model."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(source, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done

    uv, requirement = (sys.executable, "-m", "uv"), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (requirement,) = (each.as_uri() for each in tmp_path.glob("*.whl"))
    run(*uv, "venv", "--python", sys.executable, "env")
    run(*uv, "pip", "install", "--python", "env", requirement)
    rienda = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "rienda"
    bare = subprocess.run([rienda, "demo"], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert bare.returncode and "pip install 'rienda[local]'" in bare.stderr
    assert "Traceback" not in bare.stderr
    run(*uv, "pip", "install", "--python", "env", f"rienda[local] @ {requirement}")
    demo = run(rienda, "demo")
    assert "719.14" in demo.stdout and "mortgage_payment" in demo.stderr and "Next" in demo.stderr
    assert "190" in run(rienda, "demo", "cinema").stdout
    assert "agent.toml" in run(rienda, "init").stdout
