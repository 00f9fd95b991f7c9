"""Everything that can happen in a run. These classes are the journal's format."""

import functools
import operator
from decimal import Decimal
from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from rienda.core.messages import NO_USAGE, Call, Json, Media, Native, Stop, Usage, Value
from rienda.core.plan import Mark, Plan
from rienda.core.policy import Effect
from rienda.core.secrets import Private, Safe

Status = Literal["running", "waiting", "done", "stopped", "failed"]
Verdict = Literal["allow", "ask", "deny", "suggest", "invalid"]
Choice = Literal["approve", "reject", "revise", "answer", "happened", "not_happened", "expire"]
Origin = Literal["model", "route", "plan", "undo", "caller"]


class Event(Value, frozen=True, tag_field="type", tag=True):
    """Something that happened in a run. Each kind declares here how it is kept and shown.

    Its fields are searched for secrets before they are shown, unless they are `Safe` or `Private`.
    """

    stored: ClassVar[bool] = True
    synced: ClassVar[bool] = False
    """It must be on disk before anything follows, unless only reads are at stake."""
    appended_by: ClassVar[Literal["driver", "anyone", "person"]] = "driver"
    """A person's event may come while the driver is dead, so it proves no working time."""
    is_fact: ClassVar[bool] = False
    """It stays true whatever another writer appended meanwhile. The rest are thought out again."""


class RunStarted(Event, frozen=True):
    appended_by = "anyone"

    agent: Safe[str]
    task: str
    conversation: Safe[str]
    turn: Safe[int | None] = None
    """Its place in the conversation. Direct calls and undos belong to one but take no turns."""
    after: Safe[tuple[str, int] | None] = None
    """The run, and the last of its events, whose history this one continues."""
    fork: bool = False
    media: tuple[Media, ...] = ()
    by: Safe[str] = ""
    deps: bool = False
    """Whether its caller gave dependencies, which every later driver must then give too."""
    source: Safe[str] = ""
    """Where the command line finds the agent again."""
    instructions: Safe[str] = ""
    """A digest of them, for a replay to compare."""
    parent: Safe[str] = ""
    root: Safe[str] = ""
    undoes: Safe[str] = ""
    """The run whose effects this one reverses."""
    drops_unread: bool = False
    """Messages that the last turn's model never read are not passed on to this one."""
    tells_of_plan: bool = False
    """If the last turn left steps of a plan open, this one's model is told that it has ended."""
    modelless: bool = False
    direct_call_key: Private[str] = field(default="", name="ticket")
    """Identifies a direct call, so that its caller's repeat finds this run."""
    planning: Safe[Literal["never", "auto", "always"]] = "never"
    review_every: Safe[int] = 0
    output_schema: Safe[Json | None] = None

    # The gate state that it inherits from outside its own history. `GateState` explains each.
    cap_scope: Safe[str] = field(default="", name="purse")
    repeat_scope: Safe[str] = ""
    untrusted: Safe[str] = ""
    standing: Private[tuple[str, ...]] = ()
    refused: Private[tuple[tuple[str, str], ...]] = ()
    confined: bool = False
    secret_texts: Private[tuple[str, ...]] = ()
    evidence_secrets: Private[tuple[str, ...] | None] = None


class Claimed(Event, frozen=True):
    """A driver took the run. Whatever the last one left running is lost."""

    appended_by = "anyone"

    driver: Safe[str]


class Released(Event, frozen=True):
    """The driver let go: to wait for a person, or to hand the run over."""

    waiting: bool = True


class ClockJumped(Event, frozen=True):
    """The journal's clock parted from the driver's stopwatch, which gives this working time."""

    is_fact = True

    worked: Safe[float]


class Replied(Event, frozen=True):
    is_fact = True

    text: str = ""
    calls: tuple[Call, ...] = ()
    stop: Safe[Stop] = "end"
    usage: Safe[Usage] = NO_USAGE
    wasted: Safe[Usage] = NO_USAGE
    native: Private[Native | None] = None
    model: Safe[str] = ""


class ModelFailed(Event, frozen=True):
    is_fact = True

    kind: Safe[str]
    message: str
    usage: Safe[Usage] = NO_USAGE


class Undoing(Value, frozen=True):
    """The earlier call that an undo reverses."""

    key: Safe[str]
    agent: Safe[str]
    tool: Safe[str]
    through: Safe[tuple[str, ...]] = ()
    """The sub-agent tools that lead to that agent."""
    secret: Safe[tuple[str, ...] | None] = None
    """Which of that call's arguments were secret. None if that was not recorded."""
    spelled: Private[str] = ""
    """That call, as the model is reminded of it."""


class Proposed(Event, frozen=True):
    """Calls that no model made."""

    appended_by = "anyone"

    origin: Safe[Origin]
    calls: tuple[Call, ...]
    undoing: tuple[Undoing, ...] = ()
    step: Safe[int] = 0


class Charge(Value, frozen=True):
    """An amount to reserve on an account. `before` is what the gate saw spent there."""

    account: Private[str]
    amount: Decimal
    kind: Safe[Literal["day", "run", "count", "once"]]
    """Only format 1 has `once`, which reserves nothing."""
    limit: Decimal | None = None
    before: Decimal = Decimal(0)
    secret: bool = False
    """The amount comes from a secret argument, so the charge is never shown."""


class Judged(Event, frozen=True):
    """The gate's verdict on a call, with the arguments as validated."""

    is_fact = True

    call: Safe[str]
    tool: Safe[str]
    verdict: Safe[Verdict]
    reason: str
    arguments: Json | None = None
    effect: Safe[Effect] = "read"
    definition: Safe[str] = ""
    fingerprint: Private[str] = ""
    idempotent: bool = False
    repeatable: bool = False
    delegate: bool = False
    """It hands a task to a sub-agent."""
    charges: tuple[Charge, ...] = ()
    grounds: Safe[tuple[str, ...]] = ()
    """A short name for each thing that spoke against the call. An approval answers these."""
    told: str = ""
    """What the model is told in place of the reason, if that holds words of unknown origin."""
    untrusted: bool = False
    """The model is told the reason, and it may hold an outsider's words."""
    effects_seen: Safe[int] = 0
    """The journal's number for the latest identical call at the time."""
    step: Safe[int] = 0
    """The plan's step that it carries out, from 1."""
    granted: bool = False
    source: bool = False
    """Whether a later step may be bound to its result: it is granted, and its tool is trusted."""
    by: Safe[str] = ""
    """Whose acceptance of a plan stands for its approval."""
    expires_in: Safe[float | None] = None
    secret: Safe[tuple[str, ...]] = ()
    secret_texts: Private[tuple[str, ...]] = ()


class SecretsNamed(Event, frozen=True):
    """A sub-agent's call or plan named secrets, which this run's own text may hold too."""

    is_fact = True

    secret_texts: Private[tuple[str, ...]] = ()
    evidence_secrets: Private[tuple[str, ...] | None] = None


class Decided(Event, frozen=True):
    synced = True
    appended_by = "person"

    pending: Safe[str]
    choice: Safe[Choice]
    by: Safe[str]
    note: str = ""
    value: Any = None
    """Edited arguments, or the answer to a question."""
    code: bool = False


class CallStarted(Event, frozen=True):
    synced = True

    call: Safe[str]
    charges: tuple[Charge, ...] | None = None
    """What it reserves, if its caps have changed since its verdict."""


class Spend(Value, frozen=True):
    """What a run and its sub-agents have used."""

    steps: int = 0
    usage: Usage = NO_USAGE


class CallFinished(Event, frozen=True):
    appended_by = "anyone"  # A result may come late.
    is_fact = True

    call: Safe[str]
    text: str = ""
    error: Safe[Literal["", "refused", "failed"]] = ""
    """`refused` promises that nothing happened; after `failed`, something may have."""
    trusted: bool = False
    media: tuple[Media, ...] = ()
    structured: Any = None
    shown: Safe[int] = 0
    """How many characters the model is shown, if not all."""
    revealed: Private[str] = ""
    """For the tool's undo, the text with the secrets that pydantic hides, and fields by alias."""
    secret_texts: Private[tuple[str, ...]] = ()

    # What a sub-agent hands back.
    spend: Safe[Spend | None] = None
    standing: Private[tuple[str, ...]] = ()
    refused: Private[tuple[tuple[str, str], ...]] = ()


class CallLost(Event, frozen=True):
    """Nobody knows how the call ended."""

    is_fact = True

    call: Safe[str]
    reason: str
    retry: bool = True


class CallAsked(Event, frozen=True):
    """The tool put a question to the person."""

    is_fact = True

    call: Safe[str]
    text: str
    schema: Safe[Json | None] = None
    memo: str = ""


class CallParked(Event, frozen=True):
    """The sub-agent behind the call waits."""

    is_fact = True

    call: Safe[str]
    spend: Safe[Spend]
    secret_texts: Private[tuple[str, ...]] = ()


class Steered(Event, frozen=True):
    appended_by = "person"

    text: str
    by: Safe[str] = ""


class SteeredAbove(Event, frozen=True):
    """A run above this one has a message, which its model cannot read until this run ends."""

    appended_by = "person"


class UndoReported(Event, frozen=True):
    """The model is to be told what that run had undone by its event number `upto`."""

    is_fact = True

    run: Safe[str]
    upto: Safe[int]
    text: Private[str] = ""
    untrusted: Safe[str] = ""
    secret_texts: Private[tuple[str, ...]] = ()
    """Those in the text, which a fork may never have heard named."""


class Delivered(Event, frozen=True):
    """The messages that arrived meanwhile joined the history."""


class Noted(Event, frozen=True):
    """The runtime sent a reply back to the model."""

    kind: Safe[Literal["fault", "open_steps", "style", "repair"]]
    text: str
    untrusted: bool = False


class PlanProposed(Event, frozen=True):
    appended_by = "anyone"
    is_fact = True

    plan: Plan
    author: Safe[Literal["caller", "planner", "model"]]
    definitions: Safe[dict[str, str]]
    spelled_out: Safe[tuple[int, ...]] = ()
    """The steps whose required arguments are all fixed or bound."""
    grants: Safe[tuple[str, ...]] = ()
    """What acceptance grants, in words, one line a step."""
    changes: bool = False
    """Whether any step's tool is more than a read."""
    tainted: bool = False
    usage: Safe[Usage] = NO_USAGE
    secret: Safe[dict[str, tuple[str, ...]] | None] = None
    """The secret arguments of each tool. None if that was not recorded."""
    secret_texts: Private[tuple[str, ...]] = ()


class PlanFaulted(Event, frozen=True):
    is_fact = True

    text: str
    faults: str
    usage: Safe[Usage] = NO_USAGE
    secret_texts: Private[tuple[str, ...]] = ()


class StepMarked(Event, frozen=True):
    is_fact = True

    step: Safe[int]
    mark: Safe[Mark]
    note: str = ""


class ReviewAsked(Event, frozen=True):
    """A stretch of steps awaits review."""

    effects_below: tuple[str, ...] = ()
    """A line for each effect that its sub-agents had, whatever they answered."""


class Rewound(Event, frozen=True):
    """The history went back to the last checkpoint, and the model was told this."""

    text: str
    standing: Private[tuple[str, ...]] = ()


class Compacted(Event, frozen=True):
    """The first `upto` messages had their results masked, or gave way to a summary."""

    is_fact = True

    upto: Safe[int]
    summary: str | None = None
    usage: Safe[Usage] = NO_USAGE


class MessagesCut(Event, frozen=True):
    """Messages of more tokens than this were cut short, since no request could carry them."""

    is_fact = True

    above: Safe[int]


class CancelAsked(Event, frozen=True):
    synced = True
    appended_by = "person"

    by: Safe[str] = ""


class RunEnded(Event, frozen=True):
    synced = True
    appended_by = "anyone"

    status: Safe[Literal["done", "stopped", "failed"]]
    reason: str = ""
    output: str = ""
    final: bool = True
    """False after a limit or an outage, where a resume may go on."""


class Collected(Event, frozen=True):
    """The caller of a direct call got its outcome."""

    appended_by = "anyone"


class Pruned(Event, frozen=True):
    """An operator deleted old runs. Each is listed with its last sequence number and hash."""

    appended_by = "anyone"

    heads: Safe[dict[str, tuple[int, str]]]
    by: Safe[str] = ""


class TextDelta(Event, frozen=True):
    """A piece of a reply as it streams."""

    stored = False

    text: str


class Progress(Event, frozen=True):
    """A line from a running tool."""

    stored = False

    call: Safe[str]
    text: str


class Briefing(Event, frozen=True):
    """Tells an agent's watchers, who may have missed a run's start, what is now being driven.

    `calls` are the verdicts on its open calls.
    """

    stored = False

    agent: Safe[str]
    task: str
    conversation: Safe[str]
    parent: Safe[str]
    model: Safe[str]
    calls: tuple[Judged, ...]


Stored: Any = functools.reduce(operator.or_, [k for k in Event.__subclasses__() if k.stored])
"""The union of the kinds that the journal holds."""


class Entry(Struct, frozen=True):
    """An event in its place: its run, its number there (from 1), and its Unix time."""

    run: str
    seq: int
    at: float
    event: Event
