"""Bedrock, Vertex and Azure, beside what the official SDKs send to the same mock."""

import asyncio
import datetime
import json
import logging
import os
import sys
import threading
import time
import traceback
import types
from decimal import Decimal

import anthropic
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials
from models.cloud_accounts import AWS, isolate, issuing
from models.dialects import Turn
from models.provider import KEY, answered, ask, refuse
from openai import providers
from yarl import URL

from rienda import Agent
from rienda.core.messages import Usage, User
from rienda.errors import ConfigError
from rienda.models import ModelError, model

CLAUDE, GPT, GEMINI = "claude-sonnet-5-6", "gpt-6-luna", "gemini-4-carbon"
PLACE = {"project": "p", "region": "europe-west4"}
SIGNED_IN = {
    "bedrock": (f"bedrock:anthropic.{CLAUDE}", "anthropic", {"region": "eu-west-1"}),
    "vertex": (f"vertex:{GEMINI}", "gemini", {}),
    "azure": (f"azure:prod={GPT}", "openai", {}),
}


@pytest.fixture(autouse=True)
def no_real_account(clean_environment, monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture(params=SIGNED_IN)
def cloud(request):
    return request.param


def google_token():
    return Credentials(KEY, quota_project_id="payer")


def entra(token=lambda: KEY):
    def get_token(scope):
        assert scope == "https://ai.azure.com/.default"
        return types.SimpleNamespace(token=token(), expires_on=time.time() + 3600)

    return types.SimpleNamespace(get_token=get_token)


def send_with_sdk(client, dialect, name, body, streamed):
    """The SDK is given the content of our request, and adds what the cloud needs."""
    if dialect == "gemini":
        config = {"system_instruction": body["systemInstruction"], "tools": body["tools"]}
        call = client.models.generate_content_stream if streamed else client.models.generate_content
        answer = call(model=name, contents=body["contents"], config=config)
    else:
        api = {"anthropic": "messages", "openai": "responses"}.get(dialect)
        fields = {key: value for key, value in body.items() if key != "anthropic_version"}
        answer = (getattr(client, api) if api else client.chat.completions).create(
            **fields | {"model": name}
        )
    return list(answer)


def gemini_client(url, **place):
    return genai.Client(
        vertexai=True,
        project="p",
        location=place.get("region", PLACE["region"]),
        credentials=google_token(),
        http_options={"base_url": url} if url else None,
    )


PAIRS = [
    (
        f"bedrock:anthropic.{CLAUDE}",
        "anthropic",
        lambda url: {"base_url": f"{url}/anthropic", "api_key": KEY},
        lambda url: anthropic.AnthropicBedrockMantle(base_url=f"{url}/anthropic", api_key=KEY),
    ),
    *(
        (
            name,
            dialect,
            lambda url: {"base_url": f"{url}/openai/v1", "api_key": KEY},
            lambda url: openai.OpenAI(
                provider=providers.bedrock(base_url=f"{url}/openai/v1", api_key=KEY)
            ),
        )
        for name, dialect in ((f"bedrock:openai.{GPT}", "openai"), ("bedrock:qwen", "openai-chat"))
    ),
    (
        "vertex:claude-opus-4-5@20251101",
        "anthropic",
        lambda url: {"base_url": f"{url}/v1", "api_key": KEY, **PLACE},
        lambda url: anthropic.AnthropicVertex(
            base_url=f"{url}/v1", access_token=KEY, project_id="p", region=PLACE["region"]
        ),
    ),
    (
        f"vertex:{GEMINI}",
        "gemini",
        lambda url: {"base_url": url, "credentials": google_token(), **PLACE},
        gemini_client,
    ),
    (
        f"azure:prod={CLAUDE}",
        "anthropic",
        lambda url: {"base_url": url, "api_key": KEY},
        lambda url: anthropic.AnthropicFoundry(base_url=f"{url}/anthropic/", api_key=KEY),
    ),
    (
        f"azure:{CLAUDE}",
        "anthropic",
        lambda url: {"base_url": f"{url}/anthropic/", "credentials": entra()},
        lambda url: anthropic.AnthropicFoundry(
            base_url=f"{url}/anthropic/", azure_ad_token_provider=lambda: KEY
        ),
    ),
    (
        f"azure:prod={GPT}",
        "openai",
        lambda url: {"base_url": f"{url}/openai/v1/?api-version=v1", "api_key": KEY},
        lambda url: openai.AzureOpenAI(base_url=f"{url}/openai/v1/", api_key=KEY, api_version="v1"),
    ),
    (
        "azure:prod",
        "openai-chat",
        lambda url: {"base_url": url, "credentials": entra()},
        lambda url: openai.OpenAI(base_url=f"{url}/openai/v1/", api_key=lambda: KEY),
    ),
]


def meant(request):
    """The headers that say something to the service, and are not about the client itself."""
    own = ("x-stainless", "user-agent", "x-goog-api-client", "accept", "connection", "content-len")
    return {k.lower(): v for k, v in request.headers.items() if not k.lower().startswith(own)}


@pytest.mark.parametrize(("name", "dialect", "settings", "sdk"), PAIRS, ids=[p[0] for p in PAIRS])
async def test_a_request_is_the_sdks(name, dialect, settings, sdk, streamed, serve, monkeypatch):
    others = "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "GOOGLE_API_KEY", "OPENAI_ORG_ID"
    for variable in others:
        monkeypatch.setenv(variable, "for-another-service")
    first = Turn(calls=[("add", '{"a":1}')], signature="c2ln")
    provider = await serve(dialect, first, Turn("Done."), Turn("Done."), checked=False)
    made = model(name, **settings(provider.url))
    history = [User("Go."), *answered(await made.reply(ask()))]
    assert (await made.reply(ask(*history, streamed=streamed))).text == "Done."
    assert provider.seen("reasoning") == ["c2ln"]

    for variable in others:
        monkeypatch.delenv(variable)
    body, client = provider.bodies[1], sdk(provider.url)
    await asyncio.to_thread(send_with_sdk, client, dialect, made.model, body, streamed)
    _, ours, theirs = provider.requests
    assert (ours.raw_path, meant(ours)) == (theirs.raw_path, meant(theirs))
    their_body = json.loads(provider.sent[2].replace(b"_json_schema", b"JsonSchema"))
    assert body == {key: value for key, value in their_body.items() if value != {}}


@pytest.mark.parametrize("dialect", ["anthropic", "openai"])
async def test_a_signature_is_the_sdks_and_covers_what_is_sent(dialect, serve, monkeypatch):
    for name, value in (AWS | {"AWS_REGION": "eu-west-1"}).items():
        monkeypatch.setenv(name, value)
    now = datetime.datetime(2027, 1, 2, 3, 4, 5)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: now)
    provider = await serve(dialect, Turn("Señal."), Turn("Done."))
    made = model("bedrock:m", api=dialect, base_url=f"{provider.url}/a b")
    await made.reply(ask(User("Señal.")))
    (ours,) = provider.requests
    signed = ours.headers["Authorization"].partition("SignedHeaders=")[2].partition(",")[0]
    assert {"host", "content-type", "x-amz-date", "x-amz-security-token"} <= set(signed.split(";"))

    # The SDK signs our request as it arrived, and we sign the SDK's.
    from anthropic._cloud_clients.aws._auth import get_auth_headers

    again = get_auth_headers(
        method="POST",
        url=provider.url + ours.raw_path,
        headers={name: ours.headers[name] for name in signed.split(";")},
        data=provider.sent[0],
        service_name="bedrock-mantle",
        region="eu-west-1",
        **dict.fromkeys(("profile", "aws_access_key", "aws_secret_key", "aws_session_token")),
    )
    assert ours.headers["Authorization"] == again["Authorization"]
    if dialect == "anthropic":
        client = anthropic.AnthropicBedrockMantle(base_url=provider.url)
    else:
        client = openai.OpenAI(provider=providers.bedrock(base_url=provider.url))
    await asyncio.to_thread(send_with_sdk, client, dialect, "m", provider.bodies[0], False)
    theirs = provider.requests[1]
    headers = {k: v for k, v in theirs.headers.items() if k.lower() != "authorization"}
    again = made.cloud.signed(URL(provider.url + theirs.raw_path), headers, provider.sent[1])
    assert theirs.headers["Authorization"] == again["Authorization"]


def address(name, **settings):
    return str(model(name, **settings).urls[0])


def test_the_usual_addresses_are_the_sdks():
    mantle = anthropic.AnthropicBedrockMantle(aws_region="eu-west-1", api_key=KEY).base_url
    assert address(f"bedrock:{CLAUDE}", region="eu-west-1") == f"{mantle}v1/messages"
    mantle = openai.OpenAI(provider=providers.bedrock(region="eu-west-1", api_key=KEY)).base_url
    assert address(f"bedrock:openai.{GPT}", region="eu-west-1") == f"{mantle}responses"
    foundry = anthropic.AnthropicFoundry(resource="r", api_key=KEY).base_url
    assert address(f"azure:{CLAUDE}", resource="r") == f"{foundry}v1/messages"
    assert address(f"azure:{GPT}", resource="r") == "https://r.openai.azure.com/openai/v1/responses"
    for region in ("global", "eu", "us-east5"):
        place = {"project": "p", "region": region}
        theirs = anthropic.AnthropicVertex(region=region, project_id="p", access_token=KEY).base_url
        assert address(f"vertex:{CLAUDE}", **place).startswith(f"{theirs}projects/p/")
        theirs = gemini_client(None, **place)._api_client._http_options.base_url
        assert address(f"vertex:{GEMINI}", **place).startswith(f"{theirs}v1beta1/projects/p/")
    vertex = providers.vertex(project="p", location="global", token_provider=lambda: KEY)
    assert address(f"vertex:{GPT}", project="p") == (
        f"{openai.OpenAI(provider=vertex).base_url}responses"
    )


def test_an_address_comes_from_the_clouds_own_variables_and_files(monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[profile work]\nregion = ap-south-1\n", encoding="utf-8")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert "bedrock-mantle.ap-south-1." in address("bedrock:m", profile="work")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://r.openai.azure.com/")
    assert address("azure:m") == "https://r.openai.azure.com/openai/v1/chat/completions"
    assert address("azure:m", resource="s").startswith("https://s.")
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "us")
    monkeypatch.setenv("CLOUD_ML_REGION", "eu")
    assert "/projects/p/locations/us/" in address(f"vertex:{GEMINI}")
    assert "/projects/p/locations/eu/" in address(f"vertex:{CLAUDE}")


def token_in(request):
    return request.headers.get("X-Amz-Security-Token") or request.headers["Authorization"][7:]


async def test_default_credentials_are_fetched_once_and_again_after_a_401(
    cloud, serve, monkeypatch, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    name, dialect, settings = SIGNED_IN[cloud]
    stale = refuse("Expired: issued-token-1, issued-token-2, issued-token-3", 401)
    provider = await serve(dialect, *(Turn("A") for _ in range(3)), stale, Turn("B"), stale, stale)
    made = model(name, base_url=provider.url, retries=0, **settings)
    with issuing(cloud, monkeypatch, tmp_path) as asked:
        await asyncio.gather(*(made.reply(ask()) for _ in range(3)))
        assert len(asked) == 1
        runs = [await Agent(made).run("Go.") for _ in range(2)]
    assert [token_in(each)[-1] for each in provider.requests] == list("1111223")
    assert (runs[0].output, runs[1].failure) == ("B", "config")
    assert "Expired: ***, ***, ***" in runs[1].reason and "issued-token" not in caplog.text
    journals = [file for file in tmp_path.glob("journal.db*") if file.is_file()]
    assert journals and not any(b"issued-token" in file.read_bytes() for file in journals)
    assert cloud != "vertex" or "/projects/from-file/locations/global/" in provider.requests[0].path


async def test_a_token_near_its_end_is_not_used_for_a_retry(serve, pauses):
    tokens = iter(["first-token", "second-token"])
    short = types.SimpleNamespace(
        get_token=lambda _: types.SimpleNamespace(token=next(tokens), expires_on=time.time() + 9)
    )
    provider = await serve("openai-chat", refuse("Busy", 503), Turn("A"))
    await model("azure:m", base_url=provider.url, credentials=short).reply(ask())
    assert [token_in(each) for each in provider.requests] == ["first-token", "second-token"]


async def test_the_loop_runs_while_a_token_is_fetched(serve):
    begun, released = threading.Event(), threading.Event()

    def token():
        begun.set()
        return KEY if released.wait(30) else "the loop was blocked"

    provider = await serve("openai-chat", Turn("A"))
    made = model("azure:m", base_url=provider.url, credentials=entra(token))
    replying = asyncio.create_task(made.reply(ask()))
    await asyncio.to_thread(begun.wait)
    released.set()
    assert (await replying).text == "A" and token_in(provider.requests[0]) == KEY


async def failure(made):
    with pytest.raises(ModelError) as raised:
        await made.reply(ask())
    return raised.value


async def test_a_librarys_fault_is_named_without_its_text(serve, pauses):
    from azure.core.exceptions import ServiceRequestError

    faults = iter([ServiceRequestError(KEY), ValueError(KEY)])

    def token():
        raise next(faults)

    provider = await serve("openai-chat")
    error = await failure(model("azure:m", base_url=provider.url, credentials=entra(token)))
    assert (error.kind, len(pauses)) == ("config", 1) and "(ValueError)" in str(error)
    assert KEY not in "".join(traceback.format_exception(error))


async def test_without_credentials_one_line_says_how_to_sign_in(cloud, serve):
    name, dialect, settings = SIGNED_IN[cloud]
    provider = await serve(dialect)
    made = model(name, base_url=provider.url, **settings)
    error = await failure(made)
    assert error.kind == "config" and str(error).count(made.cloud.how_to_sign_in) == 1


async def test_without_its_library_a_key_works_and_one_line_names_the_extra(
    cloud, serve, monkeypatch
):
    libraries = ("botocore", "google.auth", "azure")
    for module in [*libraries, *(name for name in sys.modules if name.startswith(libraries))]:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    name, dialect, settings = SIGNED_IN[cloud]
    provider = await serve(dialect, Turn("A"), refuse("Bad key", 401))
    error = await failure(model(name, base_url=provider.url, **settings))
    assert str(error).endswith(f"pip install 'rienda[{cloud}]'") and error.kind == "config"
    keyed = provider.model(name, **settings)
    assert (await keyed.reply(ask())).text == "A"
    assert "check api_key" in str(await failure(keyed))


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("bedrock:m", {"api_key": KEY}, "set region or AWS_REGION"),
        ("bedrock:m", {"region": "a.test/"}, "region must be a plain name"),
        ("vertex:m", {"credentials": Credentials(KEY)}, "set project or GOOGLE_CLOUD_PROJECT"),
        ("azure:m", {}, "set resource or AZURE_OPENAI_ENDPOINT"),
        ("azure:m", {"resource": "https://r.openai.azure.com"}, "resource must be a plain name"),
    ],
)
async def test_a_missing_or_wrong_part_of_the_address_is_named(name, settings, words):
    assert words in str(await failure(model(name, **settings)))


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("bedrock:m", {"regoin": "x"}, "Did you mean 'region'"),
        ("bedrock:m", {"api": "gemini"}, "no api 'gemini'"),
        ("vertex:m", {"credentials": KEY}, "as api_key"),
        ("azure:=gpt-6", {}, "names no model"),
    ],
)
def test_a_wrong_setting_is_named(name, settings, words):
    with pytest.raises(ConfigError, match=words) as raised:
        model(name, **settings)
    assert KEY not in str(raised.value)


def test_price_and_window_are_the_clouds_or_the_base_models():
    usage, direct = Usage(1000, 100), model(f"anthropic:{CLAUDE}")
    for made in (model(f"azure:prod={CLAUDE}"), model("vertex:x", base_model=CLAUDE)):
        assert (made.price(usage), made.window) == (direct.price(usage), direct.window)
    regional = model(f"bedrock:anthropic.{CLAUDE}").price(usage)
    assert regional == direct.price(usage) * Decimal("1.1")
    assert model(f"bedrock:arn:aws:bedrock:x={CLAUDE}").price(usage) == regional
    assert model("azure:prod").price(usage) is None


async def test_a_conversation_goes_on_when_a_deployment_gets_another_api(serve):
    history = [User("Go.")]
    for api in ("openai", "openai-chat", "anthropic"):
        provider = await serve(api, Turn(calls=[("add", "{}")], signature="c2ln"))
        history += answered(await provider.model("azure:prod", api=api).reply(ask(*history)))
        assert provider.seen("reasoning") == []


async def test_the_command_line_takes_a_clouds_model_and_imports_no_library(serve, tmp_path):
    provider = await serve("openai", Turn("Hello."), Turn("Again."))
    file = tmp_path / "agent.toml"
    file.write_text(f'name = "helper"\nmodel = "azure:one={GPT}"\n', encoding="utf-8")
    variables = os.environ | {"AZURE_OPENAI_ENDPOINT": provider.url, "AZURE_OPENAI_API_KEY": KEY}
    for more, said in (([], b"Hello."), (["--model", f"azure:two={GPT}"], b"Again.")):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-X", "importtime", "-m", "rienda", "run", str(file), "Go.", *more),
            env=variables,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, imports = await process.communicate()
        assert said in output and b"azure.identity" not in imports, imports[-500:]
    assert [body["model"] for body in provider.bodies] == ["one", "two"]
