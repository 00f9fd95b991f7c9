"""A provider refuses a setting, a schema or an attachment, and is asked again without it."""

import base64
import itertools
import json

import pytest
from models import rules
from models.dialects import Turn
from models.provider import ADD, NAMES, Raw, answered, ask, refuse

from rienda import Agent, tool
from rienda.core.messages import Assistant, Call, Media, Result, ToolSpec, User
from rienda.models import ModelError
from rienda.models.adjusting import MOST_ADJUSTMENTS


def picky(complaints, then=None):
    """A script that refuses each request which holds one of the texts, with that one's wording."""
    turns = iter(then or ())

    def answer(body):
        sent = json.dumps(body, separators=(",", ":"))
        found = (wording for text, wording in complaints.items() if text in sent)
        return refuse(wording) if (wording := next(found, None)) else next(turns, Turn("Done."))

    return [answer] * 60


ALWAYS_THINKS = (
    '"thinking.type.disabled" is not supported for this model. Use "thinking.type.adaptive" '
    'and "output_config.effort" to control thinking behavior.'
)
OFF = 'To turn thinking off on this model, send "thinking": {"type": "between_tools"} instead.'
HAIKU = {
    '"adaptive"': "adaptive thinking is not supported on this model",
    '"effort"': "This model does not support the effort parameter.",
}
NO_MINIMAL = "Thinking level is unsupported: THINKING_LEVEL_MINIMAL"


@pytest.mark.parametrize(
    ("name", "asked", "complaints", "taken"),
    [
        ("anthropic:opus", "none", {'"disabled"': ALWAYS_THINKS}, '{"effort":"low"}'),
        ("anthropic:sonnet", "none", {'"disabled"': OFF}, '{"type":"between_tools"}'),
        ("anthropic:haiku", "medium", HAIKU, '{"type":"enabled","budget_tokens":8192}'),
        ("anthropic:m", "xhigh", {"xhigh": "does not support effort level 'xhigh'"}, '"high"'),
        ("gemini:gemini-3.7-flash", "none", {"MINIMAL": NO_MINIMAL}, '"LOW"'),
        ("gemini:gemini-4-carbon", "max", {}, '"XHIGH"'),
        ("gemini:m", "max", {"XHIGH": "Invalid value at 'thinking_level', \"XHIGH\""}, '"HIGH"'),
        ("gemini:m", "low", {"Level": "Thinking level is not supported for this model."}, ":2048"),
        (
            "gemini:gemini-2.5-pro",
            "none",
            {'Budget":0': "Budget 0 is invalid. This model only works in thinking mode."},
            ":512",
        ),
        (
            "openai:m",
            "none",
            {f'"{e}"': f"'reasoning.effort' does not support '{e}'" for e in ("none", "minimal")},
            '{"effort":"low"}',
        ),
        ("openai:m", "high", {"effort": "Unsupported parameter: 'reasoning.effort'"}, "store"),
        ("openai-chat:m", "low", {"effort": "Unrecognized argument: reasoning_effort"}, "model"),
        (
            "openai-chat:gpt-6-luna",
            "high",
            {'"high"': "Function tools with reasoning_effort are not supported"},
            '"reasoning_effort":"none"',
        ),
        ("ollama:m", "low", {'"low"': 'think value "low" is not supported'}, '"think":true'),
        ("ollama:m", "low", {'"think"': '"m" does not support thinking'}, "model"),
    ],
)
async def test_reasoning_becomes_the_nearest_that_is_taken(name, asked, complaints, taken, serve):
    provider = await serve(name.partition(":")[0], *picky(complaints))
    made = provider.model(name, reasoning=asked, retries=0)
    for _ in range(2):  # Two runs, of which the second needs no refusal.
        assert (await made.reply(ask())).text == "Done."
    assert len(provider.sent) == len(complaints) + 2 and taken in provider.sent[-1].decode()


async def test_a_setting_is_not_changed_in_silence(dialect, serve, caplog):
    complaint = {"temperature": "`temperature` is deprecated for this model."}
    provider = await serve(dialect, *picky(complaint), checked=False)
    await provider.model(temperature=0.2).reply(ask())
    assert f"{NAMES[dialect]}: temperature is left out, after: `temperature` is" in caplog.text


@pytest.mark.parametrize(
    ("dialect", "settings", "field"),
    [
        ("anthropic", {"max_tokens": 9000}, "max_tokens"),
        ("anthropic", {}, "tool_choice"),
        ("openai", {}, "store"),
        ("openai", {"extra": {"safety_identifier": "u"}}, "safety_identifier"),
        ("openai", {"extra": {"temperature": 0}}, "temperature"),
        ("openai", {"reasoning": "hgih"}, "reasoning.effort"),
        ("gemini", {"max_tokens": 9000}, "maxOutputTokens"),
        ("gemini", {"extra": {"safetySettings": []}}, "safetySettings"),
    ],
)
async def test_a_limit_or_a_safeguard_is_never_taken_away(dialect, settings, field, serve):
    provider = await serve(dialect, refuse(f"Unsupported parameter: '{field}'"), checked=False)
    with pytest.raises(ModelError, match=field):
        await provider.model(**settings).reply(ask(may_call=False))


async def test_a_change_that_led_to_no_reply_is_forgotten(serve):
    no = refuse("Unsupported parameter: 'temperature'")
    provider = await serve("openai", no, no, Turn("Done."))
    made, request = provider.model(temperature=0.2), ask()
    with pytest.raises(ModelError):
        await made.reply(request)
    await made.reply(request)
    assert ["temperature" in body for body in provider.bodies] == [True, False, True]


SCHEMA_REFUSALS = {
    "anthropic": "tools.1.custom.input_schema: JSON schema is invalid.",
    "openai": "Invalid schema for function 'find': it is not permitted.",
    "openai-chat": "Invalid schema for function 'find': it is not permitted.",
    "gemini": "Unknown name at 'tools[0].function_declarations[1].parameters'",
    "ollama": "tools[1].function.parameters is invalid",
}


async def test_a_refused_keyword_moves_to_the_description_for_those_tools_only(dialect, serve):
    def tools(keyword):
        return [ADD, ToolSpec("find", "", {"properties": {"q": {"type": "string", keyword: "x"}}})]

    provider = await serve(dialect, *picky({'"pattern":': SCHEMA_REFUSALS[dialect]}))
    made = provider.model()
    for keyword in ("pattern", "pattern", "format"):
        await made.reply(ask(tools=tools(keyword)))
    _, *sent = (rules.tool_schemas(dialect, body)[1]["properties"]["q"] for body in provider.bodies)
    relaxed = {"type": "string", "description": '(pattern: "x")'}
    assert sent == [relaxed, relaxed, {"type": "string", "format": "x"}]


async def test_a_schema_that_is_refused_in_any_shape_costs_no_other_tool(dialect, serve, caplog):
    find = ToolSpec("find", "", {"properties": {"$filter": {"type": "string"}}})
    provider = await serve(dialect, *picky({'"$filter":': SCHEMA_REFUSALS[dialect]}))
    await provider.model().reply(ask(tools=[ADD, find]))
    add, described = rules.tool_schemas(dialect, provider.bodies[-1])
    assert add == ADD.parameters and "$filter" in described["description"]
    assert "the tool 'find'" in caplog.text


def image(name, size=1):
    return Media("image/png", name.encode() * 9 * size, name)


def b64(media):
    return base64.b64encode(media.data).decode()


def shown(provider, images):
    """The names of those that the last request held. The model must be told of each other one."""
    sent = provider.sent[-1].decode()
    for each in images:
        assert (b64(each) in sent) != (f"[Attachment {each.name} (" in sent)
    return [each.name for each in images if b64(each) in sent]


BAD, GOOD = image("bad"), image("good", size=2)


@pytest.mark.parametrize(
    "wording", ["You uploaded an unsupported image.", "Request contains an invalid argument."]
)
async def test_a_refused_screenshot_breaks_no_step_resume_or_turn(dialect, wording, serve, caplog):
    shots = iter([GOOD, BAD, image("later")])

    @tool(effect="read", trusted_output=True)
    def screenshot(page: int) -> Media:
        """Take a screenshot."""
        return next(shots)

    @tool(effect="irreversible")
    def pay() -> None:
        """Pay."""

    def looking(page):
        return Turn(calls=[("screenshot", f'{{"page":{page}}}')])

    turns = [looking(1), looking(2), Turn(calls=[("pay", "{}")]), Turn("One."), looking(3)]
    provider = await serve(dialect, *picky({b64(BAD): wording}, turns))

    def fresh():
        """It shares only the journal with the others, as in a new process."""
        return Agent(provider.model(), tools=[screenshot, pay])

    run = await fresh().run("Go.", conversation="talk")
    fresh().approve(run.pending[0].id, by="ops")
    assert (await fresh().resume(run.id)).output == "One."
    assert (await fresh().run("More.", conversation="talk")).output == "Done."
    assert shown(provider, [GOOD, BAD, image("later")]) == ["good", "later"]
    refused = 1 if "image" in wording else 2  # With no cause given, plainer tools are tried first.
    assert len(provider.sent) == len(turns) + 1 + refused
    assert "an attachment is left out" in caplog.text
    accepted = provider.sent[2 + refused :]
    for earlier, later in itertools.pairwise(accepted):
        assert later.startswith(rules.up_to_last_message(dialect, earlier))


async def test_an_attachment_that_is_refused_with_the_answer_stays_out_for_that_model_only(serve):
    claude = await serve("anthropic", *picky({b64(BAD): "Could not process image"}))
    history = [User("Look.", (GOOD, BAD))]
    history += [*answered(await claude.model().reply(ask(*history))), User("So?")]
    await claude.model().reply(ask(*history))
    assert (shown(claude, [GOOD, BAD]), len(claude.sent)) == (["good"], 4)
    gemini = await serve("gemini", Turn("Done."))
    await gemini.model().reply(ask(*history))
    assert shown(gemini, [GOOD, BAD]) == ["good", "bad"]


async def test_an_image_over_8000_pixels_is_found_by_its_place(serve):
    images = [image(f"p{n}x") for n in range(12)]
    wording = (
        "messages.0.content.{}.image.source.base64.data: At least one of the image dimensions "
        "exceed max allowed size: 8000 pixels"
    )
    # An image that is left out takes no place, so the tenth has moved up by one.
    complaints = {b64(images[5]): wording.format(5), b64(images[9]): wording.format(8)}
    provider = await serve("anthropic", *picky(complaints))
    await provider.model().reply(ask(User("Look.", tuple(images))))
    assert set(shown(provider, images)) == {e.name for e in images} - {"p5x", "p9x"}
    assert len(provider.sent) == 3


@pytest.mark.parametrize(
    "refused",
    [
        refuse(
            "messages.0.content.0.image.source.base64.data: At least one of the image dimensions "
            "exceed max allowed size for many-image requests: 2000 pixels"
        ),
        Raw({"error": {"type": "request_too_large", "message": "Too large"}}, 413),
    ],
    ids=["too many", "too large"],
)
async def test_the_oldest_images_make_room_for_the_newest(refused, serve):
    def answer(body):
        return refused if json.dumps(body).count('"image"') > 20 else Turn("Seen.")

    provider = await serve("anthropic", *[answer] * 40, checked=False)
    images, history, made = [image(f"p{n}x", size=50) for n in range(30)], [], provider.model()
    for each in images:
        history.append(User("Look.", (each,)))
        history += answered(await made.reply(ask(*history)))
    assert shown(provider, images) == [each.name for each in images[11:]]
    assert len(provider.sent) == 31


async def test_an_image_that_a_streamed_response_refuses_is_left_out(serve):
    error = {"code": "invalid_image", "message": "It is not valid."}
    failed = Raw([{"type": "response.failed", "response": {"status": "failed", "error": error}}])
    provider = await serve("openai", failed, Turn("Done."))
    await provider.model(retries=0).reply(ask(User("Look.", (BAD,)), streamed=True))
    assert shown(provider, [BAD]) == []


async def test_an_outage_costs_no_attachment_unless_it_blames_one(serve, pauses):
    down = refuse("Cannot open a file of the container image", 500)
    provider = await serve(
        "ollama", down, Turn("A"), refuse("image: unknown format", 500), Turn("B")
    )
    for expected in (["bad"], []):
        await provider.model().reply(ask(User("Look.", (BAD,))))
        assert shown(provider, [BAD]) == expected


@pytest.mark.parametrize(
    "wording", ["You uploaded an unsupported image.", "image input is not supported at this size"]
)
async def test_one_bad_image_does_not_blind_a_model_to_others(dialect, wording, serve):
    provider = await serve(dialect, *picky({b64(BAD): wording}))
    made = provider.model()
    for each in (BAD, GOOD):
        await made.reply(ask(User("Look.", (each,))))
    assert shown(provider, [GOOD]) == ["good"]


NO_CAUSE = "Request contains an invalid argument."
FIND = ToolSpec("find", "", {"properties": {"q": {"type": "string", "pattern": "^a"}}})


@pytest.mark.parametrize(
    ("name", "asked", "complaints", "taken"),
    [
        ("anthropic:m", "none", {'"disabled"': "This model always thinks."}, '{"effort":"low"}'),
        (
            "anthropic:m",
            "medium",
            {'"adaptive"': "adaptive mode is unavailable", '"effort"': "It has no effort control"},
            '"budget_tokens":8192',
        ),
        ("gemini:m", "minimal", {"MINIMAL": "MINIMAL is not a level that it offers"}, '"LOW"'),
        ("gemini:m", "max", {"XHIGH": NO_CAUSE}, '"HIGH"'),
        ("gemini:m", "high", {'"pattern":': NO_CAUSE}, '"HIGH"'),
        ("openai:m", "high", {'"pattern":': "Tool 'find' has a bad regex"}, "(pattern: "),
    ],
)
async def test_a_refusal_in_new_words_changes_only_its_cause(name, asked, complaints, taken, serve):
    provider = await serve(name.partition(":")[0], *picky(complaints))
    warm = not name.startswith("anthropic")  # The SDK's types, which the mock checks, lack it.
    made = provider.model(name, reasoning=asked, temperature=1 if warm else None)
    assert (await made.reply(ask(User("Look.", (GOOD,)), tools=[FIND]))).text == "Done."
    sent = provider.sent[-1].decode()
    assert taken in sent and ("temperature" in sent) == warm
    assert shown(provider, [GOOD]) == ["good"]
    assert ('"pattern":' in sent) != ('"pattern":' in complaints)


async def test_a_bad_image_that_is_not_named_costs_no_setting_and_no_other_image(serve, caplog):
    provider = await serve("gemini", *picky({b64(BAD): NO_CAUSE}))
    made = provider.model(reasoning="high", temperature=1)
    await made.reply(ask(User("Look.", (GOOD, BAD)), tools=[FIND]))
    first, *_, last = provider.bodies
    assert first | {"contents": []} == last | {"contents": []}
    assert shown(provider, [GOOD, BAD]) == ["good"] and len(caplog.records) == 1


async def test_a_guess_that_seemed_to_help_one_run_is_not_kept_for_others(serve):
    provider = await serve("gemini", refuse(NO_CAUSE), Turn("A"), Turn("B"))
    made = provider.model(reasoning="high")
    for _ in range(2):
        await made.reply(ask())
    assert [b"HIGH" in sent for sent in provider.sent] == [True, False, True]


async def test_an_image_moves_out_of_a_result_that_cannot_hold_it(serve):
    complaint = {'"parts":[{"inlineData"': "Multimodal function responses are not supported"}
    provider, call = await serve("gemini", *picky(complaint)), Call("add", "{}", "call00000")
    history = User("Go."), Assistant("", (call,)), Result(call, "", media=(GOOD,))
    await provider.model().reply(ask(*history))
    assert (shown(provider, [GOOD]), len(provider.sent)) == (["good"], 2)


async def test_a_server_without_caching_gets_no_marks(serve, caplog):
    provider = await serve("anthropic", *picky({"cache_control": "cache_control: Extra inputs"}))
    assert (await provider.model().reply(ask())).text == "Done."
    assert "prompts are not cached" in caplog.text


async def test_a_request_that_breaks_a_policy_is_not_tried_in_other_forms(serve):
    provider = await serve("openai", Raw({"error": {"code": "bio_policy", "message": "No."}}, 400))
    with pytest.raises(ModelError, match="No"):
        await provider.model().reply(ask(User("Look.", (GOOD,))))


async def test_a_provider_that_refuses_everything_is_asked_a_bounded_number_of_times(
    dialect, serve
):
    wording = "Unsupported value: image, temperature, effort, input_schema, messages.0.content.0"
    provider = await serve(dialect, *picky({"{": wording}), checked=False)
    images = tuple(image(f"p{n}x") for n in range(100))
    with pytest.raises(ModelError, match="Unsupported"):
        await provider.model(reasoning="max", temperature=1).reply(ask(User("Look.", images)))
    assert len(set(provider.sent)) == len(provider.sent) <= MOST_ADJUSTMENTS + 1


async def test_refused_reasoning_stays_out_in_a_new_process(serve):
    turns = [Turn("A", signature="b2xk"), Turn("B", signature="bmV3")]
    provider = await serve("anthropic", *picky({"b2xk": "Invalid `signature`"}, turns))
    history = []
    for _ in range(3):
        history.append(User("Go."))
        history += answered(await provider.model().reply(ask(*history)))
    assert (provider.seen("reasoning"), len(provider.sent)) == (["bmV3"], 4)


async def test_gemini_drops_the_ids_of_calls_where_they_are_unknown(serve):
    unknown = "Unknown name \"id\" at 'contents[1].parts[0].function_call': Cannot find field."
    script = picky({'"id"': unknown}, [Turn(calls=[("add", "{}")])])
    provider = await serve("gemini", *script, checked=False)
    history = [User("Go."), *answered(await provider.model().reply(ask()))]
    assert (await provider.model().reply(ask(*history))).text == "Done."
    assert provider.bodies[-1]["contents"][2]["parts"][0]["functionResponse"]["name"] == "add"


async def test_a_refused_text_file_breaks_no_turn(dialect, serve):
    provider = await serve(dialect, *picky({"POISON": "Could not process document"}))
    files = [GOOD, Media("text/plain", b"POISON", "notes.txt")]
    first = await Agent(provider.model()).run("Read.", media=files)
    assert (await Agent(provider.model()).run("More.", conversation=first.id)).output == "Done."
    assert shown(provider, [GOOD]) == ["good"] and b"notes.txt" in provider.sent[-1]


async def test_a_stray_refusal_does_not_cost_an_accepted_image_for_good(dialect, serve):
    provider = await serve(dialect, Turn("A"), refuse("Bad request"), Turn("B"), Turn("C"))
    first = await Agent(provider.model()).run("Look.", media=[GOOD])
    for words in ("More.", "Again."):
        await Agent(provider.model()).run(words, conversation=first.id)
    assert len(provider.sent) == 4 and shown(provider, [GOOD]) == ["good"]


@pytest.mark.parametrize("wording", ["Bad Request", ""])
async def test_a_refusal_with_no_cause_is_met_too(wording, serve):
    provider = await serve("openai", *picky({"temperature": wording}))
    assert (await provider.model(temperature=0.2).reply(ask())).text == "Done."


async def test_one_unnamed_image_among_many_costs_half_at_most(serve):
    images = [*(image(f"good{n}", size=2) for n in range(29)), BAD]
    provider = await serve("openai", *picky({b64(BAD): "invalid image"}))
    await provider.model().reply(ask(User("Look.", tuple(images))))
    assert len(shown(provider, images)) >= 15
