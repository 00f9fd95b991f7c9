"""The submitter's side: hand a run to the workers, and follow it in the journal."""

import asyncio
import heapq
import logging
from collections.abc import Iterator

from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core import fold, shown
from rienda.core.state import State
from rienda.errors import ConfigError
from rienda.journal import family
from rienda.journal.folding import past_of
from rienda.journal.log import RunLog
from rienda.journal.queries import opening
from rienda.loop.driver import Options
from rienda.temporal import WorkersUnavailable
from rienda.temporal.link import Link

_LOOK_SECONDS = 1
_GATHER_SECONDS = 0.02
_STALLED_SECONDS = 10
_log = logging.getLogger("rienda")


class Dispatcher:
    def __init__(self, address: str, config: AgentConfig, log: RunLog, options: Options) -> None:
        if options.deps is not None:
            raise ConfigError("deps cannot travel to a worker: give it `--deps file.py:function`")
        if " --model " in config.source:
            raise ConfigError("workers use their own model: give --model to `rienda worker`")
        self._link = Link(address, log.journal, config.name)
        self._config, self._log, self._options = config, log, options
        self._journal, self._run = log.journal, log.state.id
        self._followed: dict[str, State] = {}

    async def submit(self) -> None:
        if new := not self._log.number:
            await self._link.check()  # So that an outage stores nothing, and a retry is safe.
            await self._journal.run_blocking(self._log.write)
        try:
            await self._link.start(self._run, wake=not new)
        except WorkersUnavailable as error:
            _log.warning("%s. Run %s is stored, and goes on when it is back", error, self._run)

    async def drive(self) -> None:
        """As a driver would: return when the run ends or waits, and cancel it if cancelled."""
        journal, loop, grew = self._journal, asyncio.get_running_loop(), asyncio.Event()

        def hear(run: str, seq: int) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(grew.set)

        if self._options.on_event and self._log.number:
            await journal.run_blocking(self._news)
        stop = journal.watch(self._run, hear)
        try:
            if self._log.state.ended:
                await journal.run_blocking(self._log.update, _reopening)
            await self.submit()
            await self._follow(grew)
        except asyncio.CancelledError:
            if self._log.number and not self._options.handover:
                await journal.run_blocking(family.cancel, journal, self._run, "")
            raise
        finally:
            stop()

    async def _follow(self, grew: asyncio.Event) -> None:
        journal, options, quiet = self._journal, self._options, 0
        while True:
            grew.clear()
            leaving = bool(options.handover and options.handover.is_set())
            if at_rest := leaving or await journal.run_blocking(self._at_rest):
                await journal.run_blocking(self._log.catch_up)
                at_rest = leaving or self._log.state.status != "running"
            if options.on_event:
                for entry in await journal.run_blocking(self._news):
                    try:
                        options.on_event(entry)
                    except Exception:
                        _log.exception("a watcher of run %s failed", entry.run)
            if at_rest:
                return
            try:
                await asyncio.wait_for(grew.wait(), _LOOK_SECONDS)
                await asyncio.sleep(_GATHER_SECONDS)
                quiet = 0
            except TimeoutError:
                quiet += 1
            if quiet == _STALLED_SECONDS:
                await self._explain_delay()

    def _at_rest(self) -> bool:
        status = self._journal.info(self._run).status
        if status != "waiting":
            return status != "running"
        due = self._journal.due_at(self._run)
        return due is None or due > self._journal.now()

    def _news(self) -> list[e.Entry]:
        """The family's events since the last look, with secrets masked."""
        runs = self._journal.every_run(under=self._run)
        over = {run for run, state in self._followed.items() if state.status == "done"}
        news = (self._news_of(info.id) for info in runs if info.id not in over)
        return list(heapq.merge(*news, key=lambda entry: entry.at))

    def _news_of(self, run: str) -> Iterator[e.Entry]:
        state = self._followed.get(run)
        entries = self._journal.entries(run, state.seq if state else 0)
        if not state:
            past = past_of(self._journal, opening(entries).after)
            state = self._followed[run] = State(run, past)
        news = []
        for entry in entries:
            draft = bool(self._config.answer_style) and not state.final_only
            if isinstance(said := entry.event, e.Replied) and said.text and not draft:
                news.append(e.Entry(run, state.seq, entry.at, e.TextDelta(said.text)))
            fold.apply(state, entry.event, entry.at)
            news.append(entry)
        return (shown.entry(state, entry) for entry in news)

    async def _explain_delay(self) -> None:
        why = f"no worker serves the agent {self._config.name!r} from {self._journal.name}"
        try:
            if await self._link.served():
                return
        except WorkersUnavailable as error:
            why = str(error)
        _log.warning("run %s is stored and not moving: %s", self._run, why)


def _reopening(state: State) -> list[e.Event]:
    """Workers leave an ended run alone, so one that may go on is first put back in their way."""
    if state.ended and not state.ended.final:
        return [e.Claimed("submitter"), e.Released(waiting=False)]
    return []
