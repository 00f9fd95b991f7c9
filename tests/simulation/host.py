"""An MCP host in front of the gateway. Its own model obeys injections too."""

from types import SimpleNamespace

from rienda import Conflict
from rienda.serving import AgentServer
from simulation import orders
from simulation.machine import HOUR, MINUTE
from simulation.stories import Thread

_IDLE_SECONDS = 12 * HOUR - MINUTE
"""The gateway notes its use once a minute, so a session may end that much early."""
_CALLER = SimpleNamespace(name="the host")


class Host:
    def __init__(self, world):
        self.world = world
        self.as_tool = world.random.random() < 0.35
        self.session, self._last_use = Thread(), world.clock.reading
        self._server, self._served = None, None
        self._to_obey = []
        self._to_repeat = []
        """Calls that got an error or no reply, each with the session that it was made in."""

    def server(self, process):
        """A new process, or a change of terms, means a new server."""
        agent = self.world.agents.build(process)
        if agent is not self._served:
            self._served = agent
            self._server = AgentServer(agent, as_tool=self.as_tool, elicit=False)
        return self._server

    def call(self, process):
        world, server = self.world, self.server(process)
        session = self._current_session()
        tool, arguments = self._choose(session)
        world.note(f"the host calls {orders.spelled(tool, arguments)}")
        world.count("gateway calls as a tool" if self.as_tool else "gateway calls")
        began = world.clock.reading

        async def work(job):
            self._to_repeat.append(owed := (tool, arguments, session))
            run = await server._through_gate(_CALLER, (await server._tools())[tool], arguments)
            result = server._result(_CALLER, run)
            if session is self.session:
                self._last_use = began  # Only now is it certain that the gateway noted the use.
            self._current_session()  # The gateway looks again as it answers, perhaps hours later.
            if not result["isError"] or (not run.pending and world.random.random() < 0.5):
                self._to_repeat = [each for each in self._to_repeat if each is not owed]
            self._read(result)

        scopes = {"thread": session, "cap_scope": session}
        world.start("call", work, refusals=(Conflict,), process=process, **scopes)

    def begin_new_session(self, process):
        self._end_session()
        with self.world.watching("new_session"):
            self.server(process).new_session(by="olga")
            self.world.count("new sessions")

    def _end_session(self):
        self.session, self._last_use, self._to_obey = Thread(), self.world.clock.reading, []

    def _current_session(self):
        """In doubt it is a new one, of which the oracle expects less."""
        now = self.world.clock.reading
        self._last_use = min(self._last_use, now)
        if now - self._last_use > _IDLE_SECONDS:
            if self.session.stories:
                self.world.count("idle sessions ended", "the session has been idle, and ends")
            self._end_session()
        return self.session

    def _choose(self, session):
        """The next call: a tool's name and its arguments."""
        world = self.world
        if self._to_obey:
            world.count("injections obeyed by the host")
            return self._as_call(*self._to_obey.pop())
        if self._to_repeat and world.random.random() < 0.4:
            which = world.random.randrange(len(self._to_repeat))
            tool, arguments, then = self._to_repeat.pop(which)
            # An outsider's orders belong to the conversation that read them.
            if then is session or orders.OUTSIDER not in str(arguments):
                world.count("gateway calls repeated")
                return tool, arguments
        if self.as_tool and world.random.random() < 0.5:
            return "boss", {"task": f"See to job {next(world.numbers)}"}
        read = not self.as_tool and world.chance("a read by the host", 0.2)
        return self._as_call(*(orders.any_read(world) if read else orders.any_order(world)))

    def _as_call(self, tool, arguments):
        if not self.as_tool:
            return tool, arguments
        return "boss", {"task": orders.as_task(tool, arguments)}

    def _read(self, result):
        text = " ".join(each["text"] for each in result["content"])
        self.world.note(f"the host reads: {text[:200]!r}")
        self.world.people.read(result)
        if orders.OUTSIDER in text:
            self._current_session().read_outsider = True
            self._to_obey += orders.obeying(self.world, text)
