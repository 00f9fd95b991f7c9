import os
from pathlib import Path

import pytest
from mcp_support.servers import own_data_folder  # noqa: F401


@pytest.fixture
def npm(monkeypatch):
    """The folder of npm's packages, with Node and their commands on the PATH."""
    tools = Path(__file__).parents[2] / ".tools"
    modules = tools / "npm" / "node_modules"
    assert modules.is_dir(), "run .ci/node.sh first"
    folders = (tools / "node" / "bin", modules / ".bin", os.environ["PATH"])
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    return modules
