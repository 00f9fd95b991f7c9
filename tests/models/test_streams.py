"""Streams that lose, repeat and reorder events. No call is made twice, or lost without a sign."""

import json
import random

import pytest
from models.dialects import Turn
from models.provider import Raw, ask

from rienda import Agent, tool
from rienda.models import ModelError

CALLS = [("add", f'{{"a":{n}}}') for n in (1, 2, 3)]


def amounts(reply):
    """Of the calls that could run. The model is told about one whose arguments are no JSON."""
    found = []
    for call in reply.calls:
        try:
            found.append(json.loads(call.arguments)["a"])
        except ValueError:
            found.append("told")
    return found


def spoil(events, chance):
    at, events = chance.randrange(len(events)), list(events)
    fault = chance.choice(["lose", "repeat", "move"])
    moved = events[at] if fault == "repeat" else events.pop(at)
    if fault != "lose":
        events.insert(chance.randrange(len(events) + 1), moved)
    return fault, moved, events


def leaves_no_trace(dialect, lost):
    """A call that comes whole in one event, which has no number or the last one."""
    text = json.dumps(lost)
    return "functionCall" in text if dialect == "gemini" else dialect == "ollama" and ": 3" in text


async def test_any_one_fault_leaves_each_call_once_or_is_noticed(dialect, serve, pauses):
    provider, chance = await serve(dialect, checked=False), random.Random(15)
    made, read_at_once = provider.model(retries=1), 0
    for _ in range(250):
        turn = Turn(chance.choice(["", "Adding."]), CALLS, chance.choice(["", "c2ln"]))
        fault, event, events = spoil(provider.events(turn), chance)
        if fault == "lose" and leaves_no_trace(dialect, event):
            continue
        provider.script = [Raw(events), turn]
        found = amounts(await made.reply(ask(streamed=True)))
        assert len(found) == 3, (fault, event)
        assert all(got in (n, "told") for n, got in enumerate(found, 1)) or (
            fault != "lose" and dialect in ("gemini", "ollama") and sorted(found) == [1, 2, 3]
        ), (fault, event)
        read_at_once += len(provider.script)
    assert read_at_once > 100


@pytest.mark.parametrize("final", ["listed", "left out"])
async def test_any_done_events_of_a_response_give_each_call_once(final, serve, pauses):
    provider, chance = await serve("openai", checked=False), random.Random(15)
    made = provider.model(retries=1)
    for _ in range(150):
        turn = Turn("Adding.", CALLS, "c2ln")
        *events, end = provider.events(turn)
        done = [event for event in events if event["type"].endswith("item.done")]
        begun = [event for event in events if event not in done]
        done = json.loads(json.dumps(chance.choices(done, k=chance.randrange(8))))
        if final == "left out":
            end["response"]["output"] = []
        elif forgotten := chance.choice([None, "id", "call_id"]):  # As some gateways do.
            for event in done:
                event["item"][forgotten] = f"other_{event['output_index']}"
        provider.script = [Raw([*begun, *done, end]), turn]
        assert amounts(await made.reply(ask(streamed=True))) == [1, 2, 3]
        assert final == "left out" or provider.script


async def test_a_call_after_an_item_that_is_never_closed_runs_once(serve):
    ran = []

    @tool(effect="write", autonomy="auto")
    def add(a: int) -> None:
        """Add."""
        ran.append(a)

    provider = await serve("openai")
    *_, done, end = provider.events(Turn("Adding.", CALLS[:1]))
    provider.script = [Raw([done, end]), Turn("Done.")]
    assert (await Agent(provider.model(stream=True), tools=[add]).run("Go.")).output == "Done."
    assert ran == [1]


async def test_the_same_call_made_twice_on_purpose_stays_two(dialect, streamed, serve):
    provider = await serve(dialect, Turn(calls=CALLS[:1] * 2))
    assert amounts(await provider.model().reply(ask(streamed=streamed))) == [1, 1]


@pytest.mark.parametrize("count", [1, 2])
async def test_twins_without_ids_are_asked_for_again_without_a_stream(count, serve, pauses):
    provider, shown = await serve("gemini"), []
    turn = Turn("Adding.", CALLS[:1] * count)
    twins = Raw(provider.events(Turn(calls=CALLS[:1] * 2, ids=["", ""])))
    provider.script = [twins, turn, twins]
    reply = await provider.model().reply(ask(on_text=shown.append))
    assert (amounts(reply), shown, reply.wasted.tokens) == ([1] * count, ["Adding."], 120)
    assert ["stream" in request.path for request in provider.requests] == [True, False]
    with pytest.raises(ModelError, match="lost or repeated"):
        await provider.model(retries=0).reply(ask(streamed=True))


async def test_blocks_that_share_an_index_are_all_kept(serve):
    provider = await serve("anthropic")
    events = provider.events(Turn("Adding.", CALLS))
    provider.script = [Raw([event | {"index": 0} for event in events])]
    assert amounts(await provider.model().reply(ask(streamed=True))) == [1, 2, 3]


async def test_a_stream_that_starts_again_does_not_double_its_calls(serve, pauses):
    provider = await serve("anthropic")
    first, second = (provider.events(Turn(calls=CALLS[:1])) for _ in range(2))
    first[0]["message"]["id"], second[0]["message"]["id"] = "msg_1", "msg_2"
    provider.script = [Raw(first[:-2] + second), Turn(calls=CALLS[:1])]
    assert amounts(await provider.model().reply(ask(streamed=True))) == [1]


@pytest.mark.parametrize("sent", [[0, 0, 1, 2], [0, 2], [1, 2], [], [2, 0, 1, 0]])
async def test_chat_calls_that_come_whole_are_known_by_id_and_index(sent, serve, pauses):
    calls = [
        {"index": n, "id": f"c{n}", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(CALLS)
    ]
    events = [{"choices": [{"delta": {"tool_calls": [calls[n]]}}]} for n in sent]
    end = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    provider = await serve("openai-chat", Raw([*events, end]), Turn(calls=CALLS))
    assert amounts(await provider.model().reply(ask(streamed=True))) == [1, 2, 3]
    assert len(provider.sent) == (1 if set(sent) == {0, 1, 2} else 2)
