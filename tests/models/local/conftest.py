import itertools

import pytest
from models.local.tiny import checkpoint

from rienda.models import model
from rienda.models.local import engine


@pytest.fixture(autouse=True)
def unload():
    yield
    for each in engine._engines.values():
        if each._process:
            each._process.stop()
    engine._engines.clear()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RIENDA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tiny(tmp_path, cache):
    """Makes a model from the arguments of `checkpoint`."""
    numbers = itertools.count()

    def make(*args, settings=None, **options):
        folder = checkpoint(tmp_path / f"tiny{next(numbers)}", *args, **options)
        return model(f"local:{folder}", threads=1, **settings or {})

    return make
