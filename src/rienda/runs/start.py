"""How a run begins: with a task, with a task from another agent, or as a fork."""

import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from rienda.catalogue.toolbox import Toolbox
from rienda.config import AgentConfig, Planning
from rienda.core import events as e
from rienda.core.calls import CallState
from rienda.core.gate_state import GateState
from rienda.core.inheritance import inherit, recorded
from rienda.core.messages import Call
from rienda.core.plan import Plan, is_flow
from rienda.core.plan_proposals import proposal
from rienda.core.state import State
from rienda.errors import ConfigError, Conflict, NotFound
from rienda.journal import Journal, family
from rienda.journal.folding import load_state
from rienda.journal.log import RunLog
from rienda.text import storable

_PLANNING: Mapping[object, Any] = {True: "always", "auto": "auto"}


def new_id(wanted: str | None = None) -> str:
    if wanted is None:
        return os.urandom(8).hex()
    if not (isinstance(wanted, str) and re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", wanted)):
        raise ConfigError(f"{wanted!r} cannot name a run: use up to 64 letters, digits, _ and -")
    return wanted


def digest(text: str) -> str:
    return hashlib.sha256(storable(text).encode()).hexdigest()[:16]


def opening(config: AgentConfig, task: str, conversation: str, **more: Any) -> e.RunStarted:
    if not isinstance(task, str) or not task.strip():
        raise ConfigError("the task must be text, and not empty")
    if (
        not (isinstance(conversation, str) and conversation.isprintable())
        or len(conversation) > 200
    ):
        raise ConfigError("a conversation's name is one line of text, of at most 200 characters")
    started = e.RunStarted(
        config.name,
        storable(task),
        conversation,
        source=config.source,
        instructions=digest(config.instructions),
    )
    if not more.get("modelless"):
        schema = config.output_type.schema if config.output_type else None
        more = {"review_every": config.review_every, "output_schema": schema} | more
    return replace(started, **more)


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
    proposed = proposal(plan, toolbox.tools, draft.state, "caller")
    if len(proposed.spelled_out) == len(plan.steps) and is_flow(proposed.plan):
        started = replace(started, modelless=True, output_schema=None)
    log = RunLog.new(journal, run, started)
    log.stage(proposed)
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
    if last.status != "done":  # The model never heard what an unfinished sub-agent had done.
        made = family.past_effects(journal, load_state(journal, last.id)).standing
        unseen = [each for each in made if each.through]
        # The rest of the gate state comes with the history, and so need not be recorded.
        started = recorded(started, inherit(GateState(), "turn", unseen))
    after = (last.id, journal.last_seq(last))
    return replace(
        started, turn=(last.turn or 0) + 1, after=after, drops_unread=True, tells_of_plan=True
    )


def sub_agent(
    journal: Journal,
    parent: State,
    call: CallState,
    config: AgentConfig,
    toolbox: Toolbox,
    words: str,
) -> RunLog:
    """The sub-agent's run for that call, as it was left or newly begun."""
    run = parent.child_id(call)
    try:
        return RunLog.load(journal, run)
    except NotFound:
        started = opening(config, words, run, parent=parent.id, root=parent.root)
        started = recorded(started, inherit(parent.gate, "sub-agent"))
        return task(journal, config, toolbox, run, started, config.plan)


def fork(journal: Journal, config: AgentConfig, origin: State, step: int, message: str) -> RunLog:
    """A run that takes over another's history as it was after that many steps."""
    entries = journal.entries(origin.id)
    replies = [entry.seq for entry in entries if isinstance(entry.event, e.Replied)]
    if not isinstance(step, int) or not 0 <= step < len(replies):
        raise ConfigError(f"run {origin.id} can be forked after 0 to {len(replies) - 1} steps")
    run, after = new_id(), (origin.id, replies[step] - 1)
    started = opening(
        config, origin.started.task, run, turn=0, after=after, fork=True, deps=origin.started.deps
    )
    made = family.past_effects(journal, origin).standing
    log = RunLog.new(journal, run, recorded(started, inherit(origin.gate, "fork", made)))
    if message:
        log.stage(e.Steered(storable(message)))
    return log
