"""`openai-chat:` against llama.cpp's own HTTP server, with a tiny model."""

import json
import subprocess
import sys

import pytest
from models.provider import KEY, answered, ask

from rienda.core.messages import Assistant, Call, Media, Result, ToolSpec, User
from rienda.models import ModelError, model
from rienda.models.local.weights import locate

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

SERVER = """
import os, sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path, params.api_keys = sys.argv[1], [sys.argv[2]]
params.n_ctx, params.use_jinja = 1024, True
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
server = xllamacpp.Server(params)
print(server.listening_address, flush=True)
sys.stdin.read()
os._exit(0)
"""


@pytest.fixture(scope="module")
def address():
    command = [
        sys.executable,
        "-c",
        SERVER,
        str(locate("HuggingFaceTB/SmolLM2-135M-Instruct")),
        KEY,
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as server:
        yield next(line for line in server.stdout if line.startswith("http")).strip() + "/v1"


@pytest.fixture
def served(address, clean_environment):
    return model("openai-chat:smol", base_url=address, api_key=KEY, temperature=0, max_tokens=24)


async def test_a_streamed_reply_equals_a_whole_one_and_the_cache_is_counted(served):
    question, pieces = User("What is the capital of France?"), []
    whole = await served.reply(ask(question, tools=()))
    streamed = await served.reply(ask(question, tools=(), on_text=pieces.append))
    assert "Paris" in whole.text and whole.text == streamed.text == "".join(pieces)
    assert whole.usage.tokens == streamed.usage.tokens
    later = await served.reply(ask(question, *answered(whole), User("And Spain?"), tools=()))
    assert whole.usage.input_tokens <= later.usage.cache_read_tokens < later.usage.input_tokens


async def test_malformed_history_and_an_image_are_made_acceptable(served):
    call = Call("add", '{"a": "1', "call00000")
    picture = Result(call, "", media=(Media("image/png", b"\x89PNG"),))
    reply = await served.reply(ask(User("Go."), Assistant("", (call,)), picture, User("Well?")))
    assert reply.usage.output_tokens


@pytest.mark.parametrize("extra", [{"maxLength": 500_000}, {"pattern": r"(?<=a)\w+"}])
async def test_a_schema_that_llama_cpp_cannot_compile_still_constrains(served, extra):
    city = {"type": "object", "properties": {"city": {"type": "string"} | extra}}
    city |= {"required": ["city"], "additionalProperties": False}
    question = User("Name the capital of France, as JSON.")
    request = ask(question, tools=[ToolSpec("go", "", city)], may_call=False, output_schema=city)
    assert json.loads((await served.reply(request)).text).keys() == {"city"}


async def test_overflow_and_a_wrong_key_are_recognised(served, address, streamed):
    with pytest.raises(ModelError) as raised:
        await served.reply(ask(User("word " * 3000), streamed=streamed))
    assert raised.value.kind == "overflow"
    with pytest.raises(ModelError, match="set OPENAI_API_KEY"):
        await model("openai-chat:smol", base_url=address).reply(ask(streamed=streamed))


async def test_log_probabilities_are_read(served):
    assert 0 <= await served.call_probability(ask(User("Say hello."))) < 0.5
