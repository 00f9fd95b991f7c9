"""An evaluation's trials on workers. Each case and its outcome pass through the journal."""

import asyncio
import os

import msgspec
from temporalio import activity
from temporalio.client import WorkflowFailureError

from rienda import models
from rienda.agent import Agent
from rienda.core.messages import Json
from rienda.errors import ConfigError, RiendaError
from rienda.evals.case import Case
from rienda.evals.results import Trial
from rienda.evals.stage import catalogue
from rienda.evals.trial import Examiner
from rienda.journal.records import Records
from rienda.temporal import WorkersUnavailable
from rienda.temporal.activities import attend
from rienda.temporal.link import Link
from rienda.temporal.workflows import TrialWorkflow

_HERE = "to evaluate in this process, leave `workers` and RIENDA_TEMPORAL empty"


class _Job(msgspec.Struct):
    """`version` is the digest of the agent that the caller means."""

    version: str
    case: Json
    number: int
    judge: str | None
    customer: str | None
    outcome: Trial | str | None = None


class Sender:
    """The evaluation's side. `judge` and `customer` are models' names, or None for the agent's."""

    def __init__(self, examiner: Examiner, judge: str | None, customer: str | None) -> None:
        agent = examiner.agent
        self._link = Link(agent.workers_address, agent.store, agent.name)
        self._version, self._roles = examiner.version, (judge, customer)

    async def check(self) -> None:
        if not await self._link.served():
            raise WorkersUnavailable(f"no worker serves the agent {self._link.agent!r}; {_HERE}")

    async def trial(self, case: Case, number: int) -> Trial:
        journal, name = self._link.journal, f"trial/{os.urandom(8).hex()}"
        records, job = Records(journal), _Job(self._version, vars(case), number, *self._roles)
        try:
            await journal.run_blocking(records.add, name, job)
            async with self._link.client() as client:
                queue = self._link.queue
                await client.execute_workflow(
                    TrialWorkflow.run, name, id=f"{queue}/{name}", task_queue=queue
                )
            done = await journal.run_blocking(records.get, name, _Job)
        except WorkflowFailureError as error:
            raise WorkersUnavailable(f"Temporal ended a trial: {error.cause}") from None
        finally:
            await journal.run_blocking(records.delete, name)
        if not done or not isinstance(done.outcome, Trial):
            raise ConfigError(f"a worker could not run the trial: {done and done.outcome}")
        return done.outcome


class Trials:
    """The worker's side. Nothing real happens in a trial, so a dead worker's is simply redone."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @activity.defn(name="trial")
    async def trial(self, name: str) -> None:
        work = asyncio.create_task(self._answer(name))
        try:
            await attend(work, lambda: None)
            work.result()
        finally:
            work.cancel()

    async def _answer(self, name: str) -> None:
        journal = self._agent.store
        records = Records(journal)
        if job := await journal.run_blocking(records.get, name, _Job):
            try:
                job.outcome = await self._play(job)
            except Exception as error:
                job.outcome = str(error) if isinstance(error, RiendaError) else repr(error)
            await journal.run_blocking(records.replace, name, job)

    async def _play(self, job: _Job) -> Trial:
        agent = self._agent
        judge, customer = (models.model(each or agent.llm) for each in (job.judge, job.customer))
        examiner = Examiner(agent, await catalogue(agent), (), None, judge, customer)
        if examiner.version != job.version:
            raise ConfigError(f"it has another version of the agent or another model; {_HERE}")
        return await examiner.trial(Case(**job.case), job.number)
