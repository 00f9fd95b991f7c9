import itertools

import msgspec
import pytest
from runtime.bank import Bank, pay, results

from rienda import Agent, Limits, Plan, Step, tool
from rienda.core import events as e
from rienda.core import prompts
from rienda.core.messages import Assistant, Result, User
from rienda.models import ModelError
from rienda.testing import ScriptedModel, call


def size(request):
    return len(msgspec.json.encode((request.instructions, request.messages, request.tools)))


def well_formed(messages):
    owed = []
    for message in messages:
        if isinstance(message, Result):
            assert owed.pop(0) == message.call.id
        else:
            assert not owed
            owed = [each.id for each in message.calls] if isinstance(message, Assistant) else []
    return isinstance(messages[0], User) and not owed


@pytest.mark.parametrize("filler", ["x", "€"])
def test_a_10_mb_result_makes_a_small_request_and_stays_readable(filler):
    text = filler * 7_000_000 + "the Needle" + filler * 3_000_000 + "the end"
    model = ScriptedModel(
        call("dump"),
        call("read_result", call="c00000001", search="needle"),
        call("read_result", call="c00000001", offset=len(text) - 7),
        "found",
    )
    run = Agent(model, tools=[tool(lambda: text, name="dump", effect="read")]).run_sync("go")
    start, found, end = (each.text for each in results(model.requests[-1]))
    assert max(map(size, model.requests)) < 50_000 and run.calls[0].result == text
    assert 'read_result with call="c00000001"' in start and "the Needle" in found
    assert "the end" in end and end.startswith("<untrusted-data>")


def worker(steps, padding=0):
    numbers = iter(range(steps + 1))

    def turn(request):
        if request.messages[-1].text == prompts.SUMMARISE:
            return "Pages were read."
        number = next(numbers)
        return pay(5) if number == steps else call("page", n=number, note="n" * padding)

    @tool(effect="read")
    def page(n: int, note: str) -> str:
        return f"page {n} " * 300

    bank = Bank()
    settings = {"context_tokens": 8000, "limits": Limits(steps=500)}
    return bank.agent(*[turn] * 2 * steps, tools=[page, bank.transfer], **settings)


@pytest.mark.parametrize("padding", [0, 1200])
def test_a_long_run_is_compacted_rarely_and_keeps_its_task_plan_pairs_and_trust(padding):
    agent = worker(100, padding)
    run = agent.run_sync("Read the book", plan=Plan("Read", [Step("Read every page")]))
    requests = [each for each in agent.llm.requests if each.may_call]
    compactions = [x.event for x in run.events() if isinstance(x.event, e.Compacted)]
    assert 5 < len(compactions) < 30 and any(each.summary for each in compactions)
    for request in requests:
        assert well_formed(request.messages) and size(request) < 8000 * 5.5
        assert "Read the book" in request.messages[0].text and "Read every page" in repr(request)
    pairs = itertools.pairwise(requests)
    rewritten = sum(new.messages[: len(old.messages)] != old.messages for old, new in pairs)
    assert rewritten <= len(compactions) and "untrusted" in run.pending[0].reason


def test_an_overflow_shrinks_the_request_a_bounded_number_of_times():
    overflow = ModelError("overflow", "the prompt is too long")
    big = tool(lambda n: "x" * 5000, name="big", effect="read")
    model = ScriptedModel(call("big", n=1), call("big", n=2), overflow, "fits")
    assert Agent(model, tools=[big]).run_sync("go").output == "fits"
    assert size(model.requests[3]) < size(model.requests[2])
    model = ScriptedModel(call("big", n=1), *[overflow] * 9)
    run = Agent(model, tools=[big]).run_sync("go")
    assert (run.status, run.failure) == ("failed", "overflow")
    sent = [repr(request.messages) for request in model.requests]
    assert len(set(sent)) == len(sent) <= 6
