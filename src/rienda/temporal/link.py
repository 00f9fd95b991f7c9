"""The line to Temporal, for one agent in one journal."""

import asyncio
import contextlib
import functools
import logging
import re
from collections.abc import AsyncIterator
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from rienda.errors import ConfigError
from rienda.journal import Journal
from rienda.journal.postgres import PostgresJournal
from rienda.temporal import WorkersUnavailable
from rienda.temporal.workflows import RelayWorkflow, RunWorkflow

LIVE = ("running", "waiting")
_PATIENCE = timedelta(seconds=10)
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:\d{1,5})?")
_clients: dict[str, Client] = {}


@functools.cache
def _log_through_python() -> None:
    """Temporal's core would log to stdout, and report each retry of a call that we report."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig("ERROR,temporalio_sdk_core=WARN", forwarding)
    with contextlib.suppress(RuntimeError):  # The program has a runtime of its own.
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=logs)))


class Link:
    """Names carry the journal's identity, so that journals can share a namespace."""

    def __init__(self, address: str, journal: Journal, agent: str) -> None:
        if not (found := _ADDRESS.fullmatch(address.strip())):
            raise ConfigError("`workers` and RIENDA_TEMPORAL take Temporal's address, as host:port")
        if not isinstance(journal, PostgresJournal):
            raise ConfigError(
                f"workers need a journal that they all reach, not {journal.name}: "
                "set RIENDA_JOURNAL to a postgresql:// URL"
            )
        self.address = found[1] + (found[2] or ":7233")
        self.journal, self.agent = journal, agent
        self._prefix = ""

    @property
    def queue(self) -> str:
        return f"{self._prefix}/{self.agent}"

    @property
    def relay_queue(self) -> str:
        """Apart from the runs, so that the relay starts even when every worker is full."""
        return f"{self.queue}/relay"

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        if not self._prefix:
            self._prefix = (
                f"rienda/{await self.journal.run_blocking(getattr, self.journal, 'identity')}"
            )
        try:
            if self.address not in _clients:
                _clients[self.address] = await self._connect()
            yield _clients[self.address]
        except RPCError as error:
            raise self._unavailable(error.message) from None

    async def _connect(self) -> Client:
        try:
            settings = ClientConfig.load_client_connect_config()
        except (OSError, RuntimeError) as error:
            raise ConfigError(f"cannot read Temporal's settings: {error}") from None
        settings["target_host"] = self.address
        _log_through_python()
        try:
            return await asyncio.wait_for(Client.connect(**settings), _PATIENCE.total_seconds())
        except ValueError as error:
            raise ConfigError(f"Temporal's settings are not valid: {error}") from None
        except (RuntimeError, TimeoutError) as error:
            innermost = re.findall(r'(?:message|error): "?([^"}]+)', str(error))
            cause = innermost[-1] if innermost else str(error) or "it does not answer"
            raise self._unavailable(cause) from None

    def _unavailable(self, cause: str) -> WorkersUnavailable:
        return WorkersUnavailable(f"Temporal is unavailable at {self.address}: {cause.strip(' .')}")

    async def served(self) -> bool:
        """Whether a worker has asked for this agent's runs lately."""
        async with self.client() as client:
            request = DescribeTaskQueueRequest(
                namespace=client.namespace,
                task_queue=TaskQueue(name=self.queue),
                task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
            )
            service = client.workflow_service
            queue = await service.describe_task_queue(request, retry=True, timeout=_PATIENCE)
            return bool(queue.pollers)

    async def check(self) -> None:
        """Temporal Cloud does not let an API key use the health service, so this asks another."""
        await self.served()

    async def start(self, run: str, *, wake: bool) -> None:
        """See that a run has a workflow and, with `wake`, that one which sleeps looks at it."""
        async with self.client() as client:
            await client.start_workflow(
                RunWorkflow.run,
                run,
                id=f"{self._prefix}/{run}",
                task_queue=self.queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal="wake" if wake else None,
                rpc_timeout=_PATIENCE,
            )

    async def dismiss(self, run: str) -> None:
        """Let the workflow of a run that has ended, if it has one, find that out."""
        async with self.client() as client:
            try:
                handle = client.get_workflow_handle(f"{self._prefix}/{run}")
                await handle.signal("wake", rpc_timeout=_PATIENCE)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise

    async def ensure_relay(self) -> None:
        async with self.client() as client:
            await client.start_workflow(
                RelayWorkflow.run,
                id=self.relay_queue,
                task_queue=self.relay_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                rpc_timeout=_PATIENCE,
            )
