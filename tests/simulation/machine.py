"""Time, the event loop and processes. There are no threads, so one seed gives one history."""

import asyncio
import contextlib
import itertools
import selectors

from rienda.errors import JournalError
from rienda.journal.sqlite import SqliteJournal

MINUTE, HOUR, DAY = 60, 3600, 86400
_EPOCH = 1_800_000_000


class Clock:
    """`true` counts the seconds that have really passed. The journal gets `reading`."""

    def __init__(self, error):
        self.true = 0
        self.error = error
        """How far ahead the clock is while it is wrong. Behind, if negative."""
        self.is_wrong = False

    @property
    def reading(self):
        return _EPOCH + self.true + (self.error if self.is_wrong else 0)


class _StopWhenIdle(selectors.SelectSelector):
    def select(self, timeout=None):
        if timeout != 0:
            self.loop.stop()
        return []


class Loop(asyncio.SelectorEventLoop):
    """Its timers follow the simulated time. `run_forever` returns once every task waits."""

    def __init__(self, clock):
        selector = _StopWhenIdle()
        super().__init__(selector)
        selector.loop, self._clock, self._ticks = self, clock, itertools.count()

    def time(self):
        return self._clock.true + next(self._ticks) / 1e6  # No two timers tie.


class Down(JournalError):
    """What the journal raises for a process that has died, or during an outage."""


class Process(SqliteJournal):
    """One process's view of the shared journal. Its leases and caches die with it."""

    def __init__(self, machine, name):
        self.machine, self.label = machine, name
        self.dead = False
        self.fuse = None
        """A coming failure: how many commits it lets pass, and then what happens."""
        self.failed_in_steps = set()
        self.drivers = set()
        super().__init__(None)

    def die(self, where):
        self.dead = True
        self._failed(f"crash {where}")

    def _failed(self, how):
        world = self.machine.world
        self.failed_in_steps.add(world.step)
        world.count(how, f"{self.label}: {how}")

    def connect(self):
        self.connection = self.machine.connection = self.machine.connection or super().connect()
        return self.connection

    def reading(self):
        if self.dead:
            raise Down("this process is dead")
        return super().reading()

    @contextlib.contextmanager
    def transaction(self, durable=False):
        failure = None if self.dead else self._burn_fuse()
        if failure == "before a commit":
            self.die(failure)
        elif failure == "outage":
            self._failed("journal outage")
        if self.dead or failure == "outage":
            raise Down("the journal cannot be written")
        with super().transaction(durable) as sql:
            yield sql
        if failure == "after a commit":
            self.die(failure)  # Its code goes on for a moment, but can touch nothing.

    def _burn_fuse(self):
        if self.fuse is None:
            return None
        commits, failure = self.fuse
        self.fuse = (commits - 1, failure) if commits else None
        return None if commits else failure

    def micros(self):
        return self.machine.clock.reading * 1_000_000

    def acquire_lease(self):
        self.drivers.add(driver := f"{self.label}:{next(self.machine.lease_numbers)}")
        return driver

    def release_lease(self, driver, released):
        self.drivers.discard(driver)

    def alive(self, driver):
        return any(driver in each.drivers and not each.dead for each in self.machine.processes)

    @property
    def group_commits(self):
        return len(self.drivers) > 1

    def listen(self):
        """`Machine.spread_news` takes the place of the thread that polls."""

    def announce(self, sql, number, change):
        self.machine.news[change.run] = change.rows[-1][0]


class Machine:
    """A few processes that share one journal, which is kept in memory."""

    def __init__(self, world, clock, processes):
        self.world, self.clock, self.loop = world, clock, Loop(clock)
        self.connection = None
        self.lease_numbers, self._process_numbers = itertools.count(1), itertools.count(1)
        self.news = {}
        self.observer = Process(self, "observer")
        """The process in which people look at runs. It never fails."""
        self.processes = [self._new_process() for _ in range(processes)]

    def _new_process(self):
        return Process(self, f"p{next(self._process_numbers)}")

    def restart_the_dead(self):
        self.processes = [self._new_process() if each.dead else each for each in self.processes]

    def spread_news(self):
        """Let drivers hear that their runs have grown, as after a cancellation."""
        news, self.news = self.news, {}
        for process in self.processes:
            for run, seq in news.items() if process.watchers else ():
                process.watchers.tell(run, seq)
