"""All that a token can do to a run. The API and the pages both come through here."""

import hashlib
from dataclasses import dataclass
from functools import partial

from rienda.agent import Running
from rienda.config import Planning
from rienda.console.feed import Feed
from rienda.console.guard import Access
from rienda.console.runner import Runner
from rienda.console.tokens import Token
from rienda.core import events as e
from rienda.core.pending import Decision, run_of
from rienda.desk import Desk
from rienda.errors import ConfigError, Conflict, NotFound
from rienda.journal import Journal
from rienda.run import Run
from rienda.runs.undo import Undo


@dataclass(frozen=True)
class Operations:
    journal: Journal
    access: Access
    runner: Runner
    feed: Feed
    separate_approver: bool

    @property
    def desk(self) -> Desk:
        return Desk(self.journal)

    async def start(
        self,
        who: Token,
        agent_name: str | None,
        task: str,
        conversation: str | None = None,
        plan: Planning | None = None,
        key: str | None = None,
    ) -> Run:
        """The run's id comes from the token and the key, so a repeat finds it in any process."""
        who.require("operator")
        served = list(self.runner.agents)
        if not agent_name and len(served) != 1:
            raise ConfigError(f"name the agent. This server serves: {', '.join(served) or 'none'}")
        agent = self.runner.named(agent_name or served[0])
        options: Running = {"by": who.name, "conversation": conversation}
        if plan is not None:
            options["plan"] = plan
        if key:
            named = f"{who.name}\n{key}".encode(errors="backslashreplace")
            options["id"] = hashlib.sha256(named).hexdigest()[:20]
        try:
            run = await agent.submit(task, **options)
        except Conflict:
            if not key:
                raise
            run = await agent.submit(task, **options)  # Its twin may have come at the same moment.
        if run.conversation != (conversation or run.id):
            raise Conflict(f"run {run.id} already exists, in another conversation")
        self.runner.wake(agent, run.id)
        return run

    async def decide(self, who: Token, pending_id: str, decision: Decision) -> str:
        """Record it under the token's name, and set the run going. Returns the top-level run."""
        who.require("approver")
        try:
            root, started = await self.journal.run_blocking(self.origin, run_of(pending_id))
        except NotFound:
            raise NotFound(f"nothing is pending as {pending_id!r}") from None
        agent = self.runner.agent_for(started)
        signed = Decision(decision.choice, who.name, decision.note, decision.value)
        decide = partial((agent or self.desk).decide, separate=self.separate_approver)
        await self.journal.run_blocking(decide, pending_id, signed)
        if agent:
            self.runner.wake(agent, root)
        return root

    async def steer(self, who: Token, run: str, message: str) -> None:
        who.require("operator")
        await self.journal.run_blocking(lambda: self.desk.steer(run, message, by=who.name))

    async def cancel(self, who: Token, run: str) -> None:
        who.require("operator")
        await self.journal.run_blocking(lambda: self.desk.cancel(run, by=who.name))

    async def resume(self, who: Token, run: str) -> None:
        who.require("operator")
        root, started = await self.journal.run_blocking(self.origin, run)
        self.runner.wake(self.runner.named(started.agent), root, reopen=True)

    async def undo(self, who: Token, run: str) -> Undo:
        who.require("operator")
        _, started = await self.journal.run_blocking(self.origin, run)
        return await self.runner.undo(self.runner.named(started.agent), run, who.name)

    def origin(self, run: str) -> tuple[str, e.RunStarted]:
        """The top-level run that this one is part of, and how it began."""
        root = self.journal.info(run).root or run
        return root, self.journal.first_event(root)
