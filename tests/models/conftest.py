import contextlib
import os

import pytest
from models.provider import NAMES, serving


@pytest.fixture
def clean_environment(monkeypatch):
    """No key, address or proxy of the user's reaches a test."""
    for name in list(os.environ):
        prefixes = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OLLAMA_")
        if name.startswith(prefixes) or name.upper().endswith(("_PROXY", "_API_KEY")):
            monkeypatch.delenv(name)


@pytest.fixture
async def serve(clean_environment):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *script, **options: stack.enter_async_context(serving(*script, **options))


@pytest.fixture(params=NAMES)
def dialect(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param
