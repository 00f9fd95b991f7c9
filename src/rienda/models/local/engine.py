"""One loaded model, and the one question that it is asked: which tokens may come next?"""

import asyncio
import contextlib
import importlib.metadata
import os
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

import aiohttp

from rienda.models.base import ModelError
from rienda.models.local.facts import Facts
from rienda.models.local.prefixes import Prefixes, shared_length
from rienda.models.local.process import Process
from rienda.models.local.weights import cache_folder, digest

LIKELIEST = 40
_FIRST_SIZE = 4096
_WORTH_SAVING = 64
_ANCHOR = "\x01"


class Token(NamedTuple):
    id: int
    piece: bytes
    logprob: float = 0.0

    def same(self, other: Token) -> bool:
        return self.id == other.id


class Engine:
    """Lives on the shared loop. Runs take turns, a reply at a time."""

    def __init__(self, facts: Facts, threads: int) -> None:
        self.facts, self._threads = facts, threads
        self.evaluated = 0
        """Tokens that had to be computed, in total."""
        model = digest(facts.key, importlib.metadata.version("xllamacpp"))
        self._prefixes = Prefixes(cache_folder("prefixes"), model)
        self._lock = asyncio.Lock()
        self._process: Process | None = None
        self._http: aiohttp.ClientSession
        self._held: list[int] = []
        self._next: list[Token] = []

    @contextlib.asynccontextmanager
    async def turn(self, window: int) -> AsyncIterator[None]:
        """Have the model to oneself, loading it if it is not running."""
        never = aiohttp.ClientTimeout()
        async with self._lock, aiohttp.ClientSession(timeout=never) as self._http:
            if not (self._process and self._process.alive):
                await self._start(min(window, _FIRST_SIZE))
            yield

    async def reserve(self, tokens: int, window: int) -> None:
        """Make room. llama.cpp takes the memory for a whole context at once, so it starts small."""
        assert self._process
        if tokens <= self._process.size:
            return
        held, scratch = self._held, self._prefixes.scratch()
        try:
            saved = await self._slot("save", scratch.name)
            await self._start(min(window, 1 << (tokens - 1).bit_length()))
            if saved and await self._slot("restore", scratch.name):
                self._held = held
        finally:
            scratch.unlink(missing_ok=True)

    async def tokenize(self, parts: Sequence[str]) -> list[int]:
        """The tokens of each part in turn. No token spans two parts."""
        answer = await self._post("/tokenize", content=parts, parse_special=True)
        return list(answer["tokens"])

    async def split(self, text: str) -> list[Token]:
        """The tokens of text that continues other text."""
        # Some tokenizers put a space before what they are given. The anchor takes it.
        answer = await self._post("/tokenize", content=_ANCHOR + text, with_pieces=True)
        tokens = [Token(each["id"], _bytes(each["piece"])) for each in answer["tokens"]]
        anchor = next((i for i, t in enumerate(tokens) if _ANCHOR.encode() in t.piece), -1)
        return tokens[anchor + 1 :]

    async def prime(self, prompt: Sequence[int], stable: int) -> None:
        """Have the first `stable` tokens evaluated: from memory, from disk, or now and for good."""
        prefix = list(prompt[:stable])
        held = shared_length(self._held, prefix)
        if stable < _WORTH_SAVING or held == stable:
            return
        saved = self._prefixes.nearest(prefix)
        if shared_length(saved, prefix) > held:
            state = self._prefixes.path(saved)
            self._held, self._next = [], []
            if await self._slot("restore", state.name):
                self._prefixes.used(state)
                self._held = saved
                if shared_length(saved, prefix) == stable:
                    return
            else:
                self._prefixes.remove(state)
        await self.top(prefix, 1)
        scratch = self._prefixes.scratch()
        try:
            if await self._slot("save", scratch.name):
                with contextlib.suppress(OSError):  # A full disk costs time, not the reply.
                    self._prefixes.add(scratch, prefix)
        finally:
            scratch.unlink(missing_ok=True)

    async def top(self, tokens: Sequence[int], count: int = LIKELIEST) -> list[Token]:
        """The likeliest tokens to follow, best first. Only what is new gets evaluated."""
        assert self._process
        if tokens == self._held and len(self._next) >= count:
            return self._next
        # A request cannot be interrupted, so a long prompt goes in pieces.
        step = 1024 if self._process.gpu else 32
        ends = range(shared_length(self._held, tokens) + step, len(tokens), step)
        if ends:
            from tqdm import tqdm

            shown = "Reading the prompt {percentage:3.0f}%|{bar:20}| {remaining} left"
            with tqdm(ends, bar_format=shown, delay=5, leave=False, disable=None) as progress:
                for end in progress:
                    await self._evaluate(tokens[:end], 1)
        return await self._evaluate(tokens, count)

    async def _evaluate(self, tokens: Sequence[int], count: int) -> list[Token]:
        self._held, self._next = list(tokens), []
        # The sampled token is not used. It is pinned, because half a character reports nothing.
        answer = await self._post(
            "/completion",
            prompt=tokens,
            n_predict=1,
            n_probs=count,
            samplers=["top_k"],
            top_k=1,
            logit_bias=[[self.facts.eos_id, 1000]],
            response_fields=["completion_probabilities", "timings"],
        )
        self.evaluated += answer["timings"]["prompt_n"]
        found = answer["completion_probabilities"][0]["top_logprobs"]
        self._next = [Token(each["id"], bytes(each["bytes"]), each["logprob"]) for each in found]
        return self._next

    async def _start(self, size: int) -> None:
        if self._process:
            self._process.stop()
        self._held, self._next = [], []
        self._process = Process(self.facts, size, self._threads, self._prefixes.folder)
        await self._process.ready()

    async def _slot(self, action: str, filename: str) -> bool:
        try:
            await self._post(f"/slots/0?action={action}", filename=filename)
        except ModelError as error:
            if error.kind != "request":
                raise
            return False
        return True

    async def _post(self, route: str, **body: Any) -> Any:
        assert self._process
        return await self._process.post(self._http, route, **body)


def _bytes(piece: str | list[int]) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(piece)


_engines: dict[tuple[str, int], Engine] = {}


def engine_for(facts: Facts, threads: int) -> Engine:
    """The one engine of this process for that file. Its first user sets the threads."""
    key = (facts.key, os.getpid())
    return _engines.get(key) or _engines.setdefault(key, Engine(facts, threads))
