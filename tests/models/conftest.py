import contextlib
import os
import types

import pytest
from models.provider import NAMES, serving

from rienda.models import hosted


@pytest.fixture
def clean_environment(monkeypatch):
    """No key, address or proxy of the user's reaches a test."""
    for name in list(os.environ):
        prefixes = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OLLAMA_")
        prefixes += ("AWS_", "AZURE_", "CLOUD_ML_", "GCLOUD_")
        if name.startswith(prefixes) or name.upper().endswith(("_PROXY", "_API_KEY")):
            monkeypatch.delenv(name)


@pytest.fixture
async def serve(clean_environment):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *script, **options: stack.enter_async_context(serving(*script, **options))


@pytest.fixture
def pauses(monkeypatch):
    """The waits between attempts, which are noted and not slept."""
    noted = []

    async def note(seconds):
        noted.append(seconds)

    monkeypatch.setattr(hosted, "asyncio", types.SimpleNamespace(sleep=note))
    return noted


@pytest.fixture(params=NAMES)
def dialect(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param
