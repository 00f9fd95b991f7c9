"""Finding a call that an earlier process left unfinished."""

from rienda.agent import Agent
from rienda.core.messages import Json
from rienda.loop.starting import ticket_for


def session_owing(agent: Agent, prefix: str, tool: str, arguments: Json) -> str | None:
    """The session, among those with this prefix, that still owes the outcome of this very call.

    Hosts restart their servers. A call that was left waiting, or cut off by a crash, must be taken
    up in the session that it began in, or its repeat would be a second call.
    """
    owed = agent.store.find("ticket > ''")
    tickets = {info.ticket for info in owed}
    for session in {info.conversation for info in owed}:
        ours = session.startswith(f"{agent.name}/{prefix}")
        if ours and ticket_for(session, tool, arguments) in tickets:
            return session.removeprefix(f"{agent.name}/")
    return None
