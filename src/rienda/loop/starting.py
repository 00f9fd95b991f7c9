"""How each kind of run begins: a task, a sub-agent's task, a fork or a direct call."""

import hashlib
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig, Planning
from rienda.core import events as e
from rienda.core.calls import CallState
from rienda.core.gate import fingerprint
from rienda.core.messages import Call, Json, Usage
from rienda.core.plan import Plan, is_flow
from rienda.errors import ConfigError, Conflict, NotFound
from rienda.journal import Journal
from rienda.journal.log import RunLog
from rienda.loop import plans, undoing
from rienda.text import storable

if TYPE_CHECKING:
    from rienda.loop.driver import Driver

_TICKET_SECONDS = 3600
_PLANNING: dict[object, Any] = {True: "always", "auto": "auto"}


def new_id(wanted: str | None = None) -> str:
    if wanted is not None and not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", wanted):
        raise ConfigError(f"{wanted!r} cannot name a run: use up to 64 letters, digits, _ and -")
    return wanted or os.urandom(8).hex()


def digest(text: str) -> str:
    return hashlib.sha256(storable(text).encode()).hexdigest()[:16]


def opening(config: AgentConfig, task: str, conversation: str, **more: Any) -> e.RunStarted:
    if not isinstance(task, str) or not task.strip():
        raise ConfigError("the task must be text, and not empty")
    if not conversation.isprintable() or len(conversation) > 200:
        raise ConfigError("a conversation's name is one line of at most 200 characters")
    started = e.RunStarted(
        config.name,
        storable(task),
        conversation,
        source=config.source,
        instructions=digest(config.instructions),
        review_every=config.review_every,
        output_schema=config.output_type.schema if config.output_type else None,
    )
    return replace(started, **more)


def check_priced(config: AgentConfig, above: Sequence[AgentConfig] = ()) -> None:
    if any(each.limits.cost for each in (config, *above)) and config.llm.price(Usage(1, 1)) is None:
        raise ConfigError(
            f"Limits.cost cannot hold, since {config.llm.name} has no known price: "
            "give the model a price, or use Limits.tokens"
        )


def routed(config: AgentConfig, request: str) -> Call | None:
    """The call of the first route that the request matches."""
    for route in config.routes:
        if (arguments := route.match(request)) is not None:
            return Call(route.tool, msgspec.json.encode(arguments).decode())
    return None


def task(
    journal: Journal,
    config: AgentConfig,
    toolbox: Toolbox,
    run: str,
    started: e.RunStarted,
    plan: Plan | Planning,
) -> RunLog:
    """A new run, staged and not yet stored."""
    if started.conversation != run and not started.parent:
        started = _next_turn(journal, started)
    if not isinstance(plan, Plan):
        log = RunLog.new(journal, run, replace(started, planning=_PLANNING.get(plan, "never")))
        if plan is not True and (call := routed(config, started.task)):
            log.stage(e.Proposed("route", (replace(call, id=log.state.next_call_id()),)))
        return log
    draft = RunLog.new(journal, run, replace(started, after=None))
    proposal = plans.proposal(plan, toolbox, draft.state, "caller")
    if len(proposal.spelled_out) == len(plan.steps) and is_flow(proposal.plan):
        started = replace(started, modelless=True, output_schema=None)
    log = RunLog.new(journal, run, started)
    log.stage(proposal)
    return log


def _next_turn(journal: Journal, started: e.RunStarted) -> e.RunStarted:
    last = journal.last_turn(started.conversation)
    if last is None:
        return started
    if last.agent != started.agent:
        raise Conflict(f"the conversation {last.conversation!r} belongs to the agent {last.agent}")
    if last.status in ("running", "waiting"):
        raise Conflict(
            f"the conversation's last run, {last.id}, is {last.status}: resume or cancel it first"
        )
    standing: tuple[str, ...] = ()
    if last.status != "done":  # The model never heard what an unfinished sub-agent had done.
        made = undoing.deeds(journal, RunLog.load(journal, last.id).state).standing
        standing = undoing.fingerprints([deed for deed in made if deed.state.id != last.id])
    seq = journal.select("SELECT max(seq) FROM events WHERE run = ?", last.number)[0][0]
    return replace(started, turn=(last.turn or 0) + 1, after=(last.id, seq), standing=standing)


def child(
    parent: "Driver", call: CallState, config: AgentConfig, toolbox: Toolbox, words: str
) -> RunLog:
    """The sub-agent's run for that call, as it was left or newly begun."""
    state = parent.state
    run = state.child_id(call)
    try:
        return RunLog.load(parent.journal, run)
    except NotFound:
        started = opening(
            config,
            words,
            run,
            by=state.started.by,
            parent=state.id,
            root=state.root,
            purse=state.purse,
            untrusted=state.history.untrusted,
            standing=tuple(sorted(state.history.standing)),
            confined=state.under_plan,
            secret_texts=tuple(sorted(state.history.secrets)),
        )
        return task(parent.journal, config, toolbox, run, started, config.plan)


def fork(journal: Journal, config: AgentConfig, origin: RunLog, step: int, message: str) -> RunLog:
    """A run that takes over another's history as it was after that many steps."""
    state = origin.state
    entries = journal.entries(state.id)
    replies = [entry.seq for entry in entries if isinstance(entry.event, e.Replied)]
    if not 0 <= step < len(replies):
        raise ConfigError(f"run {state.id} can be forked after 0 to {len(replies) - 1} steps")
    run = new_id()
    made = undoing.fingerprints(undoing.deeds(journal, state).standing)
    started = opening(
        config,
        state.started.task,
        run,
        turn=0,
        after=(state.id, replies[step] - 1),
        fork=True,
        purse=state.purse,
        standing=(*made, *sorted(state.history.standing)),
        confined=state.under_plan,
        secret_texts=tuple(sorted(state.history.secrets)),
    )
    log = RunLog.new(journal, run, started)
    if message:
        log.stage(e.Steered(storable(message)))
    return log


def ticket_for(conversation: str, tool: str, arguments: Json) -> str:
    return fingerprint(f"{conversation}/{tool}", arguments)


def direct(
    journal: Journal, config: AgentConfig, tool: str, arguments: Json, session: str, by: str
) -> RunLog:
    """The run of a direct call: the one that its caller is still owed, or a new one."""
    run = new_id()
    session = f"{config.name}/{session or run}"
    ticket = ticket_for(session, tool, arguments)
    for info in journal.find("ticket = ? ORDER BY number DESC LIMIT 1", ticket):
        if info.status in ("running", "waiting") or journal.now() - info.updated < _TICKET_SECONDS:
            return RunLog.load(journal, info.id)
    tainted = journal.find("conversation = ? AND untrusted IS NOT NULL LIMIT 1", session)
    started = opening(
        config,
        tool,
        session,
        by=by,
        purse=session,
        untrusted=(tainted[0].untrusted or "") if tainted else "",
        modelless=True,
        ticket=ticket,
        review_every=0,
        output_schema=None,
    )
    log = RunLog.new(journal, run, started)
    call = Call(tool, msgspec.json.encode(arguments).decode(), log.state.next_call_id())
    log.stage(e.Proposed("caller", (call,)))
    return log
