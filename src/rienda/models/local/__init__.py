"""The embedded model: llama.cpp on this machine, with no key and no server to set up."""

import asyncio
import contextlib
import functools
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from rienda.background import in_thread, on_shared_loop, shared_loop
from rienda.core.messages import Usage
from rienda.errors import ConfigError
from rienda.extras import require
from rienda.models.base import Model, ModelError, Reply, Request
from rienda.models.local.settings import Settings
from rienda.models.local.weights import DEFAULT
from rienda.models.settings import parse

if TYPE_CHECKING:
    from rienda.models.local.replies import Replier

_DEFAULT_WINDOW = 8192
_LIBRARIES = ("gguf", "huggingface_hub", "llguidance", "numpy", "tqdm", "xllamacpp")


class LocalModel(Model):
    """`name` is a GGUF file, a folder or a Hugging Face repository, or empty for the default."""

    def __init__(self, name: str = "", **settings: Any) -> None:
        self.name = f"local:{name}" if name else "local"
        self._source = name or DEFAULT
        self._settings = parse(Settings, settings, self.name)
        self.window = self._settings.window or (None if name else _DEFAULT_WINDOW)
        self.small = self._settings.small

    async def reply(self, request: Request) -> Reply:
        loop = asyncio.get_running_loop()

        def show(text: str) -> None:
            if request.on_text:
                loop.call_soon_threadsafe(request.on_text, text)

        return await on_shared_loop((await self._replier()).reply(request, show))

    async def call_probability(self, request: Request) -> float:
        return await on_shared_loop((await self._replier()).call_probability(request))

    def warm_up(self) -> None:
        async def load() -> None:
            with contextlib.suppress(ModelError):  # The first reply meets it again.
                await (await self._replier()).load()

        asyncio.run_coroutine_threadsafe(load(), shared_loop())

    def price(self, usage: Usage) -> Decimal:
        return Decimal(0)

    async def _replier(self) -> Replier:
        return await in_thread(lambda: self._loaded)

    @functools.cached_property
    def _loaded(self) -> Replier:
        try:
            require("local", "the embedded model", *_LIBRARIES)
        except ConfigError as error:  # Only now: an agent that is only a gate never asks a model.
            raise ModelError("config", str(error)) from None
        from rienda.models.local.replies import Replier

        replier = Replier(self.name, self._source, self._settings)
        self.window = replier.window
        return replier
