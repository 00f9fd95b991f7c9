"""What is put before the gate, and the two ways in which its checks object to a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from rienda.core.calls import CallState
from rienda.core.events import Charge
from rienda.core.policy import Effect, Policy
from rienda.core.state import State
from rienda.core.validation import GatedTool, Request


@dataclass(frozen=True)
class Deny:
    """A rule's verdict that the call must not run."""

    reason: str


@dataclass(frozen=True)
class Ask:
    """A rule's verdict that a person must approve the call."""

    reason: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A validated call, as a rule sees it."""

    tool: str
    arguments: Mapping[str, Any]
    effect: Effect


Rule = Callable[[ToolCall, Any], Deny | Ask | bool | None]
"""A function of the call and the run. None or True means no objection; False denies."""


class Authority(Struct, frozen=True):
    """One agent's say over a call. `policy` is None if it has no tool of that name."""

    agent: str
    policy: Policy | None
    rules: Sequence[Rule] = ()
    run: Any = None


class EarlierCalls(Struct, frozen=True):
    """What the journal knows of other calls like this one. Each run is named by its id."""

    latest: int = 0
    """The journal's number for the latest identical call."""
    in_conversation: bool = False
    open_in: str = ""
    """A run in which an identical call waits, runs or has an unknown outcome."""
    started_since_in: str = ""
    """Another run in which an identical call has started since this one's verdict."""
    tool_failed: bool = False
    """The tool's last call in this conversation failed, and may have acted."""
    cut_off_in: str = ""
    """A run whose process stopped during an identical write, and which has not been resumed."""


class Ledger(Protocol):
    """What other runs have spent and done."""

    def spent(self, charge: Charge, /) -> Decimal: ...

    def earlier_calls(
        self, *, run: str, call: str, tool: str, fingerprint: str, scope: str, seen: int
    ) -> EarlierCalls: ...


class Case(Struct):
    """All that a verdict depends on."""

    state: State
    call: CallState
    request: Request
    tool: GatedTool | None
    catalogue: Mapping[str, GatedTool]
    """The tools that could have been meant, if `tool` is None."""
    authorities: Sequence[Authority]
    """The agent whose tool it is, and then each agent above it."""
    ledger: Ledger
    now: float
    refused_elsewhere: Mapping[str, str] = {}
    """As `GateState.refused`, from runs of the same family that work beside this one."""


class Objection(NamedTuple):
    """A reason to ask a person. `ground` names its kind, whatever figures the words hold."""

    ground: str
    reason: str

    @property
    def is_rule(self) -> bool:
        return self.ground.startswith("rule ")


class Denial(Exception):
    """A reason why the call must not run, whoever approves it."""

    def __init__(
        self, ground: str, reason: str, *, told: str = "", charges: tuple[Charge, ...] = ()
    ) -> None:
        super().__init__(reason)
        self.ground, self.reason, self.told, self.charges = ground, reason, told, charges
