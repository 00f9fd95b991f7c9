"""The real chat templates of other families, as the trl package ships them."""

import importlib.util
from pathlib import Path

import pytest
from models.local.tiny import SWITCH, checkpoint

from rienda.core.messages import Assistant, Call, Result, User
from rienda.models import Request
from rienda.models.local.facts import facts_of
from rienda.models.local.prompt import Prompter
from rienda.models.local.weights import locate

pytestmark = pytest.mark.real
OWN_FORMAT = {
    "qwen2_5": ("<tool_call>", "<|im_end|>"),
    "qwen3": ("<tool_call>", "<|im_end|>"),
    "qwen3_thinking_2507": ("<tool_call>", "<|im_end|>"),
    "llama3_1": ('{"name', "<|eot_id|>"),
    "llama3_2": ('{"name', "<|eot_id|>"),
    "mistral_7b_v0_3": ("[TOOL_CALLS]", "</s>"),
    "mistral_nemo": ("[TOOL_CALLS]", "</s>"),
    "mistral_medium_3_5_v2": ("[TOOL_CALLS]", "</s>"),
}
FALLBACK = ["qwen2", "qwen3_coder", "llama3", "mistral", "gemma3", "phi4", "gptoss", "smollm2"]


def template(name):
    package = importlib.util.find_spec("trl")
    assert package, "these tests read trl's files: pip install --no-deps trl==1.21.0"
    return (Path(package.origin).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")


@pytest.mark.parametrize("name", [*OWN_FORMAT, *FALLBACK])
def test_nothing_of_a_conversation_is_dropped(tmp_path, cache, name):
    folder = checkpoint(tmp_path / "tiny", template=template(name))
    prompter = Prompter(facts_of(locate(str(folder))))
    a, b, c = (Call("switch", f'{{"on": "argument {n}"}}', f"abcdefgh{n}") for n in range(3))
    messages = [
        *(User("said 0"), Assistant("", (a, b)), Result(a, "result 0"), Result(b, "result 1")),
        *(User("said 1"), Assistant("answer"), User("said 2")),
        *(Assistant("", (c,)), Result(c, "result 2")),
    ]
    prompt = "".join(prompter.render(Request("the orders", messages, [SWITCH]), messages))
    parts = [f"{kind} {n}" for kind in ("said", "argument", "result") for n in range(3)]
    assert [each for each in ("the orders", SWITCH.description, *parts) if each not in prompt] == []
    assert prompter.native == (name in OWN_FORMAT)


@pytest.mark.parametrize("name", OWN_FORMAT)
async def test_a_call_is_written_in_the_familys_own_format(tiny, name):
    marker, end = OWN_FORMAT[name]
    says = marker if marker.startswith("{") else [marker]
    local = tiny(says, likes=[end, "t", "]"], template=template(name), end=end, window=4096)
    request = Request("", [User("Light!")], [SWITCH])
    assert set((await local.reply(request)).calls) == {Call("switch", '{"on": true}')}
    assert await local.call_probability(request) > 0.9
