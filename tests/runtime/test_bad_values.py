"""One bad value, oversize message or wrong clock reading blocks nothing for good."""

import functools
import io
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime.bank import Bank, pay, shift_clock, statuses, yes

from rienda import Agent, Ask, Cap, Decision, Limits, Media, Plan, Step, audit, schema_tool, tool
from rienda.errors import ConfigError
from rienda.models import Model, ModelError, Reply
from rienda.testing import ScriptedModel, call
from rienda.tools import Output, Question

DEEP = functools.reduce(lambda inner, _: [inner], range(900), [])


def sound(agent):
    """Whether every run can still be read, verified and exported."""
    [*audit.records(agent.store)]
    for run in agent.runs():
        json.dumps(run.summary())
    return audit.verify(agent.store).faults == []


@given(
    st.sampled_from(["", "-"]),
    st.sampled_from(["0", "1", "1.5", "9" * 5000, "0." + "1" * 5000]),
    st.sampled_from(
        ["", "e5", "e400", "e-400", "e999999", "e-9999999999999999999", "e" + "9" * 30]
    ),
    st.sampled_from(["whole", "real", "exact", "any", "inside"]),
)
def test_no_number_raises_out_of_a_run(sign, digits, exponent, name):
    @tool(autonomy="auto", cap=Cap("exact", per_day=100, key="whole"))
    def look(whole: int = 0, real: float = 0, exact: Decimal = 0, any=0, inside: dict = {}): ...  # noqa: B006

    plain = schema_tool("plain", "", {"properties": {name: {}}}, len, effect="read")
    number = sign + digits + exponent
    text = f'{{"{name}": {number}}}' if name != "inside" else f'{{"inside": {{"n": {number}}}}}'
    model = ScriptedModel([call("look", text), call("plain", text)], "ok")
    agent = Agent(model, tools=[look, plain], journal=":memory:")
    assert agent.run_sync("Go", approver=yes).output == "ok" and sound(agent)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda agent, run: agent.run_sync("Go", by=42),
        lambda agent, run: agent.run_sync("Go", by="\ud800"),
        lambda agent, run: agent.run_sync("Go", conversation=7),
        lambda agent, run: agent.run_sync("Go", id=7),
        lambda agent, run: agent.run_sync("Go", review_every="1"),
        lambda agent, run: agent.run_sync("Go", media=[Media(None, b"")]),
        lambda agent, run: agent.run_sync("Go", media=["a.png"]),
        lambda agent, run: agent.run_sync(
            "Go", plan=Plan("g", [Step("a", "payee", "", {"name": DEEP})])
        ),
        lambda agent, run: agent.call_sync("payee", {"name": object()}),
        lambda agent, run: agent.steer(run.id, "Hurry", by=None),
        lambda agent, run: agent.steer(run.id, 5),
        lambda agent, run: agent.cancel(run.id, by=42),
        lambda agent, run: agent.approve(run.pending[0].id, by=42),
        lambda agent, run: agent.approve(run.pending[0].id, by="ops", note=None),
        lambda agent, run: agent.approve(run.pending[0].id, by="ops", arguments={"memo": DEEP}),
    ],
)
def test_a_callers_wrong_value_is_refused_and_nothing_is_stored(wrong):
    agent = Bank().agent(pay(400), "ok")
    run = agent.run_sync("Pay")
    head = audit.head(agent.store)
    with pytest.raises(ConfigError):
        wrong(agent, run)
    assert audit.head(agent.store) == head
    assert agent.resume_sync(run.id, approver=yes).output == "ok"


class Unprintable(Exception):
    def __str__(self):
        raise ValueError

    __repr__ = __str__


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        (Media(None, b"data"), "done"),
        (Media("text/plain", "not bytes"), "done"),
        (Output(None), "done"),
        (Output(42, media=["x"]), "done"),
        (Output("ok", structured=object()), "done"),
        (Output("ok", structured=DEEP), "done"),
        ([Unprintable()], "done"),
        (Unprintable(), "unknown"),
        (Question("Sure?", schema="yes or no"), "unknown"),
    ],
    ids=lambda _: "",
)
def test_whatever_an_effect_gives_back_is_recorded(outcome, status):
    @tool(autonomy="auto")
    def act():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    agent = Agent(ScriptedModel(call("act"), "ok"), tools=[act])
    assert statuses(agent.run_sync("Go")) == [status] and sound(agent)


@pytest.mark.parametrize("reason", [None, 42, "\ud800"])
def test_a_rules_odd_reason_still_asks(reason):
    agent = Bank().agent(pay(5), rules=[lambda call, run: Ask(reason)])
    assert statuses(agent.run_sync("Pay")) == ["asking"] and sound(agent)


def test_a_models_or_a_reviewers_wrong_value_fails_the_run_until_it_is_resumed():
    agent = Agent(ScriptedModel(Reply("hi", model=7), "hi"))
    with pytest.raises(ConfigError, match="model"):
        agent.run_sync("Go", id="job")
    assert agent.resume_sync("job").output == "hi"

    agent = Bank().agent(pay(5), "ok", review_every=1, reviewer=lambda *_: Decision("approve", 7))
    with pytest.raises(ConfigError, match="by"):
        agent.run_sync("Go", id="reviewed")
    assert agent.replace(reviewer=None).resume_sync("reviewed", approver=yes).output == "ok"


class Provider(Model):
    """It holds 40,000 characters, and refuses more in one of two ways."""

    def __init__(self, window, kind):
        self.window, self.kind, self.read = window, kind, ""

    async def reply(self, request):
        text = "".join(each.text for each in request.messages)
        media = [each for message in request.messages for each in getattr(message, "media", ())]
        if len(text) + sum(len(each.data) for each in media) > 40_000:
            raise ModelError(self.kind, "too long")
        self.read = text
        return Reply("ok")


@pytest.mark.parametrize(
    ("window", "kind", "oversize"),
    [
        (10_000, "overflow", [{"task": "x" * 50_000}]),
        (10_000, "request", [{"task": "x" * 50_000}]),
        (None, "overflow", [{"task": "x" * 50_000}]),
        (None, "overflow", [{"task": "x" * 50_000}] * 3),
        (None, "overflow", [{"task": "x" * 2_000_000}, {"task": "x" * 50_000}]),
        (None, "overflow", [{"task": "Read", "media": [Media("application/pdf", b"x" * 50_000)]}]),
    ],
)
def test_an_oversize_message_fails_only_its_own_turn(window, kind, oversize):
    agent = Agent(Provider(window, kind))
    agent.run_sync("I am Ana", conversation="c")
    for each in oversize:
        assert agent.run_sync(conversation="c", **each).status == "failed"
    assert agent.run_sync("Forget that", conversation="c").output == "ok"
    assert agent.llm.read.endswith("Forget that") and sound(agent)


@pytest.mark.parametrize(
    "calls",
    [
        [call("payee", name=f"{n:900}") for n in range(50)],
        [call("payee", name=f"{n}") for n in range(1000)],
        [call("x" * 50_000)],
    ],
)
def test_an_oversize_reply_does_not_wedge_its_conversation(calls):
    first = [Reply("", tuple(calls))]

    class Counting(Provider):
        async def reply(self, request):
            made = [c for each in request.messages for c in getattr(each, "calls", ())]
            if sum(len(each.name + each.arguments) + 30 for each in made) > 40_000:
                raise ModelError("overflow", "too long")
            return first.pop() if first else await super().reply(request)

    agent = Agent(Counting(10_000, "overflow"), tools=Bank().tools)
    agent.run_sync("Look them up", conversation="c")
    assert agent.run_sync("Hello", conversation="c").output == "ok" and sound(agent)


def test_a_time_past_the_calendars_end_can_still_be_shown(monkeypatch):
    agent, export = Bank().agent(pay(5), "Paid."), io.StringIO()
    shift_clock(monkeypatch, agent, seconds=10**12)
    agent.run_sync("Pay")
    audit.write_jsonl(audit.records(agent.store), export)
    assert json.loads(export.getvalue())["started_at"].startswith("9999-")


def test_an_oversize_steer_is_cut_with_a_notice():
    agent = Agent(Provider(None, "overflow"))
    run = agent.submit_sync("Hello")
    agent.steer(run.id, "x" * 50_000)
    assert agent.resume_sync(run.id).output == "ok" and "too long to read" in agent.llm.read


def spends(monkeypatch, *payments):
    """The status of each (days from now, amount), under a cap of 100 a day."""
    agent = Bank(cap=Cap("amount", per_day=100), autonomy="auto").agent()
    for days, amount in payments:
        shift_clock(monkeypatch, agent, days)
        yield agent.call_sync("transfer", {"to": "ana", "amount": amount}).calls[0].status


@pytest.mark.parametrize(
    ("payments", "denied"),
    [
        ([(365, 100), (0, 1), (1.1, 100), (1.2, 1), (3, 100), (365.5, 100)], [1, 3]),
        ([(0, 60), (365, 1), (0.5, 60), (1.2, 60)], [2]),
        ([(0, 60), (-365, 60), (-365, 30), (0.1, 20), (0.2, 10), (1.3, 100)], [1, 3]),
        ([(0, 100), (-2, 1), (-0.9, 100)], [1]),
    ],
)
def test_a_wrong_clock_neither_locks_a_cap_nor_frees_it(monkeypatch, payments, denied):
    outcomes = spends(monkeypatch, *payments)
    assert [n for n, status in enumerate(outcomes) if status != "done"] == denied


@pytest.mark.parametrize("days", [365, -365])
def test_a_jump_of_the_clock_is_not_working_time(monkeypatch, days):
    def jumping(to, turn):
        return lambda request: shift_clock(monkeypatch, agent, to) or turn

    turns = jumping(days, call("payee", name="a")), jumping(0, pay(400)), "ok"
    agent = Bank().agent(*turns, limits=Limits(seconds=60))
    run = agent.run_sync("Pay", approver=yes)
    assert run.output == "ok" and 0 <= run.seconds < 60
