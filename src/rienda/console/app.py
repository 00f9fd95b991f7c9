"""The ASGI app."""

import asyncio
import contextlib
import contextvars
import logging
import mimetypes
from collections.abc import AsyncIterator, Collection, Sequence
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from rienda.agent import Agent
from rienda.console import api, forms, pages
from rienda.console.feed import Feed
from rienda.console.guard import Access, Guard
from rienda.console.operations import Operations
from rienda.console.render import refusal
from rienda.console.runner import Deps, Runner
from rienda.console.webhook import Webhook
from rienda.errors import ConfigError, Conflict, Forbidden, InvalidArguments, NotFound, RiendaError
from rienda.journal import Journal, Target, open_journal

MAX_BODY = 4 * 1024 * 1024
_STATUSES = {Forbidden: 403, NotFound: 404, Conflict: 409, ConfigError: 422, InvalidArguments: 422}


class Console:
    """The pages and the API for one journal. It drives the runs of `agents`, and shows them all.

    `url` is the address that people reach it at, and `hosts` are other names that it answers to.
    `deps` is a function, plain or async, from a run to the `deps` that its tools get.
    With `separate_approver`, nobody approves what they asked for.
    """

    def __init__(
        self,
        *agents: Agent,
        journal: Target = None,
        url: str | None = None,
        hosts: Collection[str] = (),
        deps: Deps | None = None,
        separate_approver: bool = False,
        webhook: Webhook | None = None,
        max_body: int = MAX_BODY,
    ) -> None:
        if journal is not None or not agents:
            self.journal = open_journal(journal)
            agents = tuple(agent.replace(journal=self.journal) for agent in agents)
        else:
            self.journal = agents[0].store
        _check(agents, self.journal)
        if isinstance(hosts, str) or not (deps is None or callable(deps)):
            raise ConfigError("hosts takes a list of names, and deps a function of the run")
        access, feed = Access(self.journal, url, hosts), Feed(self.journal)
        runner = Runner(self.journal, agents, feed, deps)
        self.tokens = access.tokens
        self.address = access.url
        """The start of the links in webhooks."""
        self._operations = Operations(self.journal, access, runner, feed, separate_approver)
        self._webhook = webhook
        self._background: list[asyncio.Task[None]] = []
        self._app = self._build(max_body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            self._start()  # An app that mounts this one does not pass on its lifespan.
        await self._app(scope, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Picks up interrupted runs on entry, and hands over those under way on exit."""
        self._start()
        try:
            yield
        finally:
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)
            await self._operations.runner.close()
            self._background = []

    def _start(self) -> None:
        if self._background:
            return
        runner = self._operations.runner
        runner.open()
        jobs = [self._watch(), runner.sweep_forever()]
        if self._webhook:
            jobs.append(self._webhook.deliver_forever(self.journal, self.address))
        self._background = [asyncio.create_task(job, context=contextvars.Context()) for job in jobs]

    async def _watch(self) -> None:
        stop = await self.journal.run_blocking(self._operations.feed.watch)
        try:
            await asyncio.Event().wait()
        finally:
            stop()

    def _build(self, max_body: int) -> FastAPI:
        app = _App(
            title="rienda",
            summary="Start, watch and decide the runs of agents.",
            version=version("rienda"),
            docs_url=None,  # Both viewers load scripts from other sites.
            redoc_url=None,
            lifespan=self.lifespan,
            exception_handlers=dict.fromkeys(
                (RiendaError, HTTPException, RequestValidationError), _explain
            ),
        )
        app.state.operations = self._operations
        app.add_middleware(Guard, access=self._operations.access, refuse=refusal, max_body=max_body)
        app.include_router(api.router)
        app.include_router(pages.router, include_in_schema=False)
        app.include_router(forms.router, include_in_schema=False)
        mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text.
        mimetypes.add_type("text/css", ".css")
        app.mount("/static", StaticFiles(packages=[("rienda.console", "static")]))
        return app


class _App(FastAPI):
    def openapi(self) -> dict[str, object]:
        return api.complete(super().openapi())


def _check(agents: Sequence[Agent], journal: Journal) -> None:
    names = [agent.name for agent in agents]
    for agent in agents:
        if names.count(agent.name) > 1:
            raise ConfigError(f"two agents are named {agent.name!r}: give each its own name")
        if agent.store is not journal:
            raise ConfigError(
                f"a console shows one journal, but {names[0]} uses {journal.name} "
                f"and {agent.name} uses {agent.store.name}"
            )


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = refusal(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, f['loc'][:4]))}: {f['msg']}" for f in error.errors()[:10])
        return refusal(request, 422, "; ".join(faults))
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
    if status == 503:
        logging.getLogger("rienda").error("a request failed: %s", error)
    return refusal(request, status, str(error))
