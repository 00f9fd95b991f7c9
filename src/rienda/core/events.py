"""Everything that can happen in a run. These classes are the journal's format."""

from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from rienda.core.messages import NO_USAGE, Call, Json, Media, Native, Stop, Usage, Value
from rienda.core.plan import Mark, Plan
from rienda.core.policy import Effect

Status = Literal["running", "waiting", "done", "stopped", "failed"]
Verdict = Literal["allow", "ask", "deny", "suggest", "invalid"]
Choice = Literal["approve", "reject", "revise", "answer", "happened", "not_happened", "expire"]
Origin = Literal["model", "route", "plan", "undo", "caller"]


class Event(Value, frozen=True, tag_field="type", tag=True):
    """A fact about a run."""


class RunStarted(Event, frozen=True):
    agent: str
    task: str
    conversation: str
    turn: int | None = None
    """Its place in the conversation. Direct calls share a conversation but take no turns."""
    after: tuple[str, int] | None = None
    """The run, and the last of its events, whose history this one continues."""
    fork: bool = False
    media: tuple[Media, ...] = ()
    by: str = ""
    deps: bool = False
    """Whether its caller gave dependencies, which every later driver must then give too."""
    source: str = ""
    """Where the command line finds the agent again."""
    instructions: str = ""
    """A digest of them, for a replay to compare."""
    parent: str = ""
    root: str = ""
    purse: str = ""
    """Runs with one purse share per-run caps and notice each other's repeats."""
    untrusted: str = ""
    standing: tuple[str, ...] = ()
    """Fingerprints of effects made elsewhere that must not be repeated unasked."""
    confined: bool = False
    """It works under a plan that grants it nothing, as a sub-agent or a fork."""
    modelless: bool = False
    ticket: str = ""
    """Identifies a direct call, so that its caller's repeat finds this run."""
    planning: Literal["never", "auto", "always"] = "never"
    review_every: int = 0
    output_schema: Json | None = None
    secret_texts: tuple[str, ...] = ()


class Claimed(Event, frozen=True):
    """A driver took the run. Whatever the last one left running is lost."""

    driver: str


class Released(Event, frozen=True):
    """The driver let go: to wait for a person, or to hand the run over."""

    waiting: bool = True


class Replied(Event, frozen=True):
    text: str = ""
    calls: tuple[Call, ...] = ()
    stop: Stop = "end"
    usage: Usage = NO_USAGE
    wasted: Usage = NO_USAGE
    native: Native | None = None
    model: str = ""


class ModelFailed(Event, frozen=True):
    kind: str
    message: str
    usage: Usage = NO_USAGE


class Undoing(Value, frozen=True):
    """The earlier call that an undo reverses."""

    key: str
    agent: str
    tool: str


class Proposed(Event, frozen=True):
    """Calls that no model made."""

    origin: Origin
    calls: tuple[Call, ...]
    undoing: tuple[Undoing, ...] = ()
    step: int = 0


class Charge(Value, frozen=True):
    """An amount to reserve on an account. `before` is what the gate saw spent there."""

    account: str
    amount: Decimal
    kind: Literal["day", "run", "count", "once"]
    limit: Decimal | None = None
    before: Decimal = Decimal(0)


class Judged(Event, frozen=True):
    """The gate's verdict on a call, with the arguments as validated."""

    call: str
    tool: str
    verdict: Verdict
    reason: str
    arguments: Json | None = None
    effect: Effect = "read"
    definition: str = ""
    fingerprint: str = ""
    idempotent: bool = False
    delegate: bool = False
    charges: tuple[Charge, ...] = ()
    step: int = 0
    """The plan's step that it carries out, from 1."""
    granted: bool = False
    source: bool = False
    """Whether a later step may be bound to its result: it is granted, and its tool is trusted."""
    by: str = ""
    """Whose acceptance of a plan stands for its approval."""
    expires_in: float | None = None
    secret: tuple[str, ...] = ()
    secret_texts: tuple[str, ...] = ()


class Decided(Event, frozen=True):
    pending: str
    choice: Choice
    by: str
    note: str = ""
    value: Any = None
    """Edited arguments, or the answer to a question."""
    code: bool = False


class CallStarted(Event, frozen=True):
    call: str


class Spend(Value, frozen=True):
    """What a run and its sub-agents have used."""

    steps: int = 0
    usage: Usage = NO_USAGE


class CallFinished(Event, frozen=True):
    call: str
    text: str = ""
    error: Literal["", "refused", "failed"] = ""
    """`refused` promises that nothing happened; after `failed`, something may have."""
    trusted: bool = False
    media: tuple[Media, ...] = ()
    structured: Any = None
    shown: int = 0
    """How many characters the model is shown, if not all."""
    spend: Spend | None = None
    secret_texts: tuple[str, ...] = ()
    """Those of the sub-agent behind the call, whose task may hold them."""
    standing: tuple[str, ...] = ()
    """Fingerprints of the effects of a sub-agent that did not finish."""


class CallLost(Event, frozen=True):
    """Nobody knows how the call ended."""

    call: str
    reason: str
    retry: bool = True


class CallAsked(Event, frozen=True):
    """The tool put a question to the person."""

    call: str
    text: str
    schema: Json | None = None
    memo: str = ""


class CallParked(Event, frozen=True):
    """The sub-agent behind the call waits."""

    call: str
    spend: Spend
    secret_texts: tuple[str, ...] = ()


class Steered(Event, frozen=True):
    text: str
    by: str = ""


class Delivered(Event, frozen=True):
    """The messages that arrived meanwhile joined the history."""


class Noted(Event, frozen=True):
    """The runtime sent a reply back to the model."""

    kind: Literal["fault", "open_steps", "style", "repair"]
    text: str


class PlanProposed(Event, frozen=True):
    plan: Plan
    author: Literal["caller", "planner", "model"]
    definitions: dict[str, str]
    spelled_out: tuple[int, ...] = ()
    """The steps whose required arguments are all fixed or bound."""
    grants: tuple[str, ...] = ()
    """What acceptance grants, in words, one line a step."""
    changes: bool = False
    """Whether any step's tool is more than a read."""
    tainted: bool = False
    usage: Usage = NO_USAGE
    secret_texts: tuple[str, ...] = ()


class PlanFaulted(Event, frozen=True):
    text: str
    faults: str
    usage: Usage = NO_USAGE


class StepMarked(Event, frozen=True):
    step: int
    mark: Mark
    note: str = ""


class ReviewAsked(Event, frozen=True):
    """A stretch of steps awaits review."""


class Rewound(Event, frozen=True):
    """The history went back to the last checkpoint, and the model was told this."""

    text: str
    standing: tuple[str, ...] = ()


class Compacted(Event, frozen=True):
    """The first `upto` messages had their results masked, or gave way to a summary."""

    upto: int
    summary: str | None = None
    usage: Usage = NO_USAGE


class CancelAsked(Event, frozen=True):
    by: str = ""


class RunEnded(Event, frozen=True):
    status: Literal["done", "stopped", "failed"]
    reason: str = ""
    output: str = ""
    final: bool = True
    """False after a limit or an outage, where a resume may go on."""


class Collected(Event, frozen=True):
    """The caller of a direct call got its outcome."""


class Pruned(Event, frozen=True):
    """An operator deleted old runs. Each is listed with its last sequence number and hash."""

    heads: dict[str, tuple[int, str]]
    by: str = ""


class TextDelta(Event, frozen=True):
    """A piece of a reply as it streams. Never stored."""

    text: str


class Progress(Event, frozen=True):
    """A line from a running tool. Never stored."""

    call: str
    text: str


class Briefing(Event, frozen=True):
    """Tells an agent's watchers, who may have missed a run's start, what is now being driven.

    `calls` are the verdicts on its open calls. Never stored.
    """

    agent: str
    task: str
    conversation: str
    parent: str
    model: str
    calls: tuple[Judged, ...]


Stored = (
    RunStarted | Claimed | Released | Replied | ModelFailed | Proposed | Judged | Decided
    | CallStarted | CallFinished | CallLost | CallAsked | CallParked | Steered | Delivered | Noted
    | PlanProposed | PlanFaulted | StepMarked | ReviewAsked | Rewound | Compacted | CancelAsked
    | RunEnded | Collected | Pruned
)  # fmt: skip


class Entry(Struct, frozen=True):
    """An event in its place: its run, its number there (from 1), and its Unix time."""

    run: str
    seq: int
    at: float
    event: Event
