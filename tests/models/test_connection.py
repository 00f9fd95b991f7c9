"""Settings, keys, addresses, proxies, certificates, and the life of connections."""

import asyncio
import datetime
import ipaddress
import ssl
import sys
import tomllib

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from models.dialects import Turn
from models.provider import KEY, NAMES, Raw, ask
from yarl import URL

from rienda.errors import ConfigError
from rienda.models import ModelError, model
from rienda.models.failures import Failed

VARIABLES = {
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "x-api-key", "/v1/messages"),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "Authorization", "/responses"),
    "openai-chat": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "Authorization", "/chat/completions"),
    "gemini": (
        *("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "x-goog-api-key"),
        "/v1/models/gemini-4-carbon:generateContent",
    ),
    "ollama": ("OLLAMA_HOST", "OLLAMA_API_KEY", "Authorization", "/api/chat"),
}


async def test_the_usual_variables_are_read_at_the_first_request(dialect, serve, monkeypatch):
    provider, made = await serve(dialect, Turn("Done.")), model(NAMES[dialect])
    address, key, header, path = VARIABLES[dialect]
    monkeypatch.setenv(address, f" {provider.url}/ ")
    monkeypatch.setenv(key, f"{KEY}\r\n")
    await made.reply(ask())
    assert provider.requests[0].path == path
    assert provider.requests[0].headers[header].removeprefix("Bearer ") == KEY


@pytest.mark.parametrize("dialect", ["anthropic", "openai", "openai-chat", "gemini"])
async def test_a_missing_key_is_one_line_and_sends_nothing(dialect, serve):
    proxy = await serve(dialect)
    with pytest.raises(ModelError, match=f"^{NAMES[dialect]}: there is no API key: set ") as raised:
        await model(NAMES[dialect], proxy=proxy.url).reply(ask())
    assert raised.value.kind == "config" and VARIABLES[dialect][1] in str(raised.value)
    assert not proxy.sent


def test_another_service_gets_its_own_key_and_not_openais(clean_environment, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    made = model("openai-chat:deepseek-chat", base_url="https://api.deepseek.com")
    with pytest.raises(Failed, match="set DEEPSEEK_API_KEY"):
        _ = made.endpoint
    monkeypatch.setenv("DEEPSEEK_API_KEY", "theirs")
    assert made.endpoint.headers["Authorization"] == "Bearer theirs"


@pytest.mark.parametrize(
    ("name", "base", "url"),
    [
        ("anthropic:m", "https://a.test/v1/", "https://a.test/v1/messages"),
        ("openai-chat:m", "localhost:8000/v1", "http://localhost:8000/v1/chat/completions"),
        ("openai-chat:m", "a.test/v1/chat/completions", "https://a.test/v1/chat/completions"),
        (
            "openai:m",
            "https://u:p@a.test/x?api-version=1",
            "https://a.test/x/responses?api-version=1",
        ),
        (
            "gemini:models/m",
            "https://a.test/v1beta",
            "https://a.test/v1beta/models/m:generateContent",
        ),
        (
            "gemini:m-latest",
            "https://a.test",
            "https://a.test/v1beta/models/m-latest:generateContent",
        ),
        ("ollama:m", "0.0.0.0", "http://127.0.0.1:11434/api/chat"),
        ("ollama:m", ":9000", "http://127.0.0.1:9000/api/chat"),
        ("ollama:m", "box", "http://box:11434/api/chat"),
        ("ollama:m", "http://box:11434/v1/", "http://box:11434/api/chat"),
    ],
)
def test_base_urls_as_people_type_them(name, base, url, clean_environment):
    made = model(name, base_url=base)
    assert made.endpoint.url(made.path(False)) == URL(url)


def test_settings_come_from_toml(clean_environment):
    text = """
    name = "anthropic:claude-x"
    timeout = 30
    cache = "1h"
    headers = {anthropic-beta = "x"}
    price = {input = 0.1, output = "0.30"}
    extra = {metadata = {user_id = "u"}}
    """
    assert str(model(tomllib.loads(text)).settings.price.input) == "0.1"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"baseurl": "x"}, "no setting 'baseurl'. Did you mean 'base_url'"),
        ({"retries": -1}, "retries"),
        ({"api_key": 12345678}, "api_key"),
        ({"price": {"input": 1}}, "output"),
        ({"price": {"input": -1, "output": 1}}, "zero or more"),
        ({"extra": {"tools": []}}, "rienda writes it"),
    ],
)
def test_a_wrong_setting_is_named(dialect, settings, words):
    with pytest.raises(ConfigError, match=words):
        model(NAMES[dialect], **settings)


async def test_extra_fields_merge_with_ours(serve):
    provider = await serve("gemini", Turn("Done."))
    await provider.model(max_tokens=50, extra={"generationConfig": {"topK": 3}}).reply(ask())
    assert provider.bodies[0]["generationConfig"] == {"maxOutputTokens": 50, "topK": 3}


async def test_a_proxy_is_used_and_netrc_is_not(serve, monkeypatch, tmp_path):
    proxy, direct = await serve("openai-chat", Turn("A")), await serve("openai-chat", Turn("B"))
    (tmp_path / "netrc").write_text("default login me password secret", encoding="utf-8")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:pass@"))
    monkeypatch.setenv("NO_PROXY", ".inside.test")
    assert (await model("openai-chat:m", base_url="http://models.test/v1").reply(ask())).text == "A"
    headers = proxy.requests[0].headers
    assert (headers["Host"], headers["Proxy-Authorization"]) == (
        "models.test",
        "Basic bWU6cGFzcw==",
    )
    assert (await model("openai-chat:m", base_url=direct.url).reply(ask())).text == "B"
    assert "Authorization" not in headers and "Authorization" not in direct.requests[0].headers
    assert model("openai-chat:m", base_url="http://a.inside.test").endpoint.proxy is None


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (tmp_path / "server.pem").write_bytes(signed.public_bytes(pem) + private)
    return tmp_path / "server.pem"


async def test_a_private_authority_is_trusted_only_when_named(certificate, serve, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    provider = await serve("anthropic", Turn("A"), Turn("B"), tls=tls)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ModelError, match="set ca_file"):
        await provider.model().reply(ask())
    assert (await provider.model(ca_file=certificate).reply(ask())).text == "A"
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (await provider.model().reply(ask())).text == "B"


async def test_requests_do_not_queue_for_a_connection(serve):
    everyone = asyncio.Barrier(80 if sys.platform == "darwin" else 300)

    async def wait(request, response):
        await everyone.wait()

    held = Raw({"choices": [{"message": {"content": "A"}}]}, then=wait)
    provider = await serve("openai-chat", *[held] * everyone.parties, checked=False)
    made = provider.model(timeout=30, retries=0)
    replies = await asyncio.gather(*(made.reply(ask()) for _ in range(everyone.parties)))
    assert {reply.text for reply in replies} == {"A"}


async def test_models_share_a_connection_until_it_is_closed(serve):
    ports = []

    async def note(request, response):
        ports.append(request.transport.get_extra_info("peername")[1])

    answer = Raw({"choices": [{"message": {"content": "A"}}]}, then=note)
    provider = await serve("openai-chat", answer, answer, answer)
    made = provider.model()
    await provider.model().reply(ask())
    await made.reply(ask())
    await made.aclose()
    await made.reply(ask())
    assert ports[0] == ports[1] != ports[2]


SCRIPT = """
import asyncio, gc, sys
from rienda.background import block_on
from rienda.core.messages import User
from rienda.models import Request, connections, model
made = model("openai-chat:qwen3", base_url=sys.argv[1])
ask = lambda: made.reply(Request("", [User("Go.")]))
for _ in range(3):
    asyncio.run(ask())
gc.collect()
assert not connections._pools
block_on(ask())
loop = asyncio.new_event_loop()
loop.run_until_complete(ask())
assert made.window is None and not {"pydantic", "genai_prices"} & sys.modules.keys()
"""


async def test_a_process_that_closes_nothing_ends_quietly_and_stays_light(serve):
    provider = await serve("openai-chat", *(Turn("A") for _ in range(5)))
    flags = "-X", "dev", "-W", "ignore:unclosed event loop"
    process = await asyncio.create_subprocess_exec(
        sys.executable, *flags, "-c", SCRIPT, provider.url, stderr=asyncio.subprocess.PIPE
    )
    _, errors = await process.communicate()
    complaints = [line for line in errors.decode().splitlines() if not line.startswith("Executing")]
    assert (process.returncode, complaints, len(provider.sent)) == (0, [], 5)
