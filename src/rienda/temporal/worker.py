"""A worker: a process that drives whichever runs of its agents Temporal gives it."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from rienda.agent import Agent
from rienda.errors import ConfigError
from rienda.temporal import WorkersUnavailable
from rienda.temporal.activities import BEAT_SECONDS, Activities, Deps
from rienda.temporal.link import Link
from rienda.temporal.trials import Trials
from rienda.temporal.workflows import RelayWorkflow, RunWorkflow, TrialWorkflow

_RELAY_CHECK_SECONDS = 30
_log = logging.getLogger("rienda")


async def serve(
    *agents: Agent,
    stop: asyncio.Event | None = None,
    concurrency: int = 100,
    grace: float = 20,
    deps: Deps | None = None,
) -> None:
    """Work until `stop` is set, and then drain: each run finishes its step and is handed over.

    `concurrency` bounds each agent's runs in this process, and `grace` the seconds of draining.
    `deps` is a function, plain or async, from a run to the `deps` that its tools get.
    """
    names = [agent.name for agent in agents]
    if not names or len(set(names)) < len(names):
        raise ConfigError(f"a worker needs agents with distinct names, not {names}")
    stop, links, workers = stop or asyncio.Event(), [], []
    try:
        for agent in agents:
            if not (address := agent.workers_address):
                raise ConfigError(
                    f"name Temporal's host:port in RIENDA_TEMPORAL, or as {agent.name}'s `workers`"
                )
            links.append(link := Link(address, agent.store, agent.name))
            await link.ensure_relay()
            await agent.toolbox()
            here = agent.replace(workers="", journal=link.journal, model=agent.llm)
            workers += await _workers(here, link, deps, concurrency, grace)
            _log.info("serving %s from %s through %s", agent.name, link.journal.name, link.address)
        await _run(workers, links, stop)
    finally:
        for agent in agents:
            await agent.aclose()


async def _workers(
    agent: Agent, link: Link, deps: Deps | None, concurrency: int, grace: float
) -> list[Worker]:
    does = Activities(agent, link, deps)
    shared: dict[str, Any] = {
        "workflow_runner": UnsandboxedWorkflowRunner(),
        "max_cached_workflows": 0,  # So a waiting run takes no memory, and is tied to no worker.
        "max_concurrent_workflow_tasks": 10,  # More would time out together in a backlog.
        "max_heartbeat_throttle_interval": timedelta(seconds=BEAT_SECONDS),
        "graceful_shutdown_timeout": timedelta(seconds=grace),
    }
    async with link.client() as client:
        runs = Worker(
            client,
            task_queue=link.queue,
            workflows=[RunWorkflow, TrialWorkflow],
            activities=[does.drive, Trials(agent).trial],
            max_concurrent_activities=concurrency,
            **shared,
        )
        relay = Worker(
            client,
            task_queue=link.relay_queue,
            workflows=[RelayWorkflow],
            activities=[does.relay],
            max_concurrent_activity_task_polls=1,  # A frozen worker's polls would each win a turn.
            **shared,
        )
    return [runs, relay]


async def _run(workers: Sequence[Worker], links: Sequence[Link], stop: asyncio.Event) -> None:
    running = [asyncio.create_task(worker.run()) for worker in workers]
    chores = [asyncio.create_task(stop.wait()), asyncio.create_task(_keep_relays(links))]
    try:
        await asyncio.wait([*running, *chores], return_when=asyncio.FIRST_COMPLETED)
    finally:
        for chore in chores:
            chore.cancel()
        _log.info("draining")
        await asyncio.gather(*(worker.shutdown() for worker in workers))
    for outcome in await asyncio.gather(*running, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise WorkersUnavailable(f"Temporal ended this worker: {outcome.__cause__ or outcome}")


async def _keep_relays(links: Sequence[Link]) -> None:
    """If Temporal loses its data, a new relay restores the workflow of every run that is due."""
    while True:
        await asyncio.sleep(_RELAY_CHECK_SECONDS)
        for link in links:
            try:
                await link.ensure_relay()
            except WorkersUnavailable as error:
                _log.warning("%s", error)
