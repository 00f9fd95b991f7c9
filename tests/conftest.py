from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_journal(tmp_path, monkeypatch):
    """No test touches the user's journal or reaches a model that they configured."""
    monkeypatch.setenv("RIENDA_JOURNAL", str(tmp_path / "journal.db"))
    for name in ("RIENDA_MODEL", "RIENDA_AUDIT_KEY", "RIENDA_TEMPORAL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside test data, which is kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test data is not beside this checkout, in ../shared/data")
    return folder
