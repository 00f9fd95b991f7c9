"""Direct calls: each is a run with no model, and those of a session share a gate state."""

import msgspec

from rienda.config import AgentConfig
from rienda.core import events as e
from rienda.core.gate_state import GateState
from rienda.core.inheritance import inherit, recorded
from rienda.core.messages import Call, Json
from rienda.core.validation import fingerprint
from rienda.errors import ConfigError
from rienda.journal import Journal, RunInfo
from rienda.journal.log import RunLog
from rienda.runs.start import new_id, opening

_OWED_SECONDS = 3600
"""For this long, the repeat of a call that ended unheard gets its outcome and is no new call."""


def _conversation(agent: str, session: str) -> str:
    return f"{agent}/{session}"


def _key(conversation: str, tool: str, arguments: Json) -> str:
    try:
        return fingerprint(f"{conversation}/{tool}", arguments)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"the arguments cannot be stored as JSON: {error}") from None


def _still_owed(journal: Journal, info: RunInfo) -> bool:
    """An outcome that nobody has settled never lapses."""
    recent = abs(journal.now() - info.updated) < _OWED_SECONDS
    return info.status in ("running", "waiting") or recent or bool(journal.pending(root=info.id))


def direct_call(
    journal: Journal,
    config: AgentConfig,
    tool: str,
    arguments: Json,
    session: str,
    by: str,
    deps: bool,
) -> RunLog:
    """The run of a direct call: the one that its caller is still owed, or a new one."""
    run = new_id()
    conversation = _conversation(config.name, session or run)
    key = _key(conversation, tool, arguments)
    started = opening(
        config, tool, conversation, by=by, deps=deps, modelless=True, direct_call_key=key
    )
    if (owed := journal.owed_call(key)) and _still_owed(journal, owed):
        return RunLog.load(journal, owed.id)
    shared = GateState(untrusted=journal.untrusted_in(conversation), cap_scope=conversation)
    log = RunLog.new(journal, run, recorded(started, inherit(shared, "session")))
    call = Call(tool, msgspec.json.encode(arguments).decode(), log.state.next_call_id())
    log.stage(e.Proposed("caller", (call,)))
    return log


def owed_in_any_session(
    journal: Journal, agent: str, prefix: str, tool: str, arguments: Json
) -> RunInfo | None:
    """The run, in a session with this prefix, that still owes the outcome of this very call.

    A call that was left waiting, or cut off by a crash, must be taken up in the session that it
    began in, or its repeat would be a second call.
    """
    ours = _conversation(agent, prefix)
    owed = {i.direct_call_key: i for i in journal.owed_calls() if i.conversation.startswith(ours)}
    for conversation in {info.conversation for info in owed.values()}:
        info = owed.get(_key(conversation, tool, arguments))
        if info and _still_owed(journal, info):
            return info
    return None


def session_of(info: RunInfo) -> str:
    """The session that a direct call was given, if that run is one."""
    agent, _, session = info.conversation.partition("/")
    is_direct = agent == info.agent and info.turn is None and "~" not in info.id
    return session if is_direct and session != info.id else ""


def count_in_session(journal: Journal, info: RunInfo, session: str) -> None:
    """A call that is collected in a later session is a repeat if it is made there again."""
    journal.share_effects(info, _conversation(info.agent, session))


def note_in_session(
    journal: Journal, agent: str, session: str, what: str, by: str, untrusted: str = ""
) -> str:
    """Record something other than a call in a session, as a run that is over at once."""
    run, conversation = new_id(), _conversation(agent, session)
    started = e.RunStarted(agent, what, conversation, by=by, modelless=True, untrusted=untrusted)
    RunLog.new(journal, run, started).write(e.RunEnded("done"))
    return run
