import json
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mcp_support.servers import OLD, by_name

from rienda.errors import ConfigError
from rienda.mcp import load_servers

COMMENTED = """// My servers
{
  "servers": {
    /* remote */
    "docs": {"type": "http", "url": "https://example.com/a//b",},
  },
}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, name="mcp.json", encoding="utf-8", **keywords):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        file.write_bytes(text.encode(encoding))
        return load_servers(file, **keywords)

    return load


async def test_claude_desktop_with_rienda_keys_beside_its_own(load):
    entry = {"command": sys.executable, "args": [OLD], "autoApprove": ["die"], "timeout": 60000}
    servers = {"on": {**entry, "effects": {"echo": "read"}}, "off": {**entry, "disabled": True}}
    (server,) = load({"globalShortcut": "", "mcpServers": servers})
    async with server:
        tools = await by_name(server)
    assert (server.name, tools["echo"].policy.level) == ("on", "auto")
    assert (tools["die"].policy.level, tools["die"].policy.timeout) == ("approve", 60)


def test_claude_code(load, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    api = {"url": "${BASE:-https://example.com}/mcp", "headers": {"Authorization": "Bearer ${KEY}"}}
    sse = {"type": "sse", "url": "https://example.com", "oauth": {"clientId": "c"}}
    api, sse = (each.link.endpoint for each in load({"mcpServers": {"api": api, "sse": sse}}))
    assert (api.url, api.oauth) == ("https://example.com/mcp", None)
    assert api.headers == {"Authorization": "Bearer k"}
    assert (sse.transport, sse.oauth.client_id) == ("sse", "c")


def test_a_variable_that_the_server_expands_itself_is_left_to_it(load):
    entry = {"command": "npx", "args": ["Authorization:${AUTH}"], "env": {"AUTH": "Bearer k"}}
    assert load({"mcpServers": {"s": entry}})[0].link.endpoint.args == entry["args"]


def test_cursor(load, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "${not_again}")
    (tmp_path / ".env").write_text("A=1\nB=2\n", encoding="utf-8-sig")
    entry = {"command": "npx -y pkg", "envFile": ".env", "env": {"B": "${env:KEY}", "N": 3}}
    (server,) = load({"mcpServers": {"s": entry}}, ".cursor/mcp.json")
    endpoint = server.link.endpoint
    assert (endpoint.command, endpoint.args, endpoint.cwd) == ("npx", ["-y", "pkg"], str(tmp_path))
    assert endpoint.env == {"A": "1", "B": "${not_again}", "N": "3"}


def test_vs_code(load, tmp_path, monkeypatch):
    entry = {"type": "stdio", "command": "x", "args": ["${workspaceFolder}", "${input:api-key}"]}
    content = {"inputs": [{"id": "api-key", "type": "promptString"}], "servers": {"s": entry}}
    with pytest.raises(ConfigError, match="RIENDA_INPUT_API_KEY"):
        load(content, ".vscode/mcp.json")
    monkeypatch.setenv("RIENDA_INPUT_API_KEY", "k")
    assert load(content, ".vscode/mcp.json")[0].link.endpoint.args == [str(tmp_path), "k"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(load, encoding):
    (server,) = load(COMMENTED.replace("\n", "\r\n"), encoding=encoding)
    assert server.link.endpoint.url == "https://example.com/a//b"
    assert server.link.endpoint.oauth


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{\n"mcpServers": {\n"a" {}}}', r"mcp.json is not valid JSON, line 3"),
        ("", "not valid JSON.*empty"),
        ("```json\n{}\n```", "remove the ``` lines"),
        ('{"mcpServers": {"a": {"command": "C:\\tools\\x.exe"},}}', r"line 1.*backslash"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' twice"),
        ({"mcpservers": {}}, "It has: mcpservers"),
        ({"mcpServers": {"a": {}}}, "server 'a': give either a command or a url"),
        ({"mcpServers": {"a": {"command": "x", "exlude": []}}}, "Did you mean 'exclude'"),
        ({"mcpServers": {"a": {"command": "${NOT_SET}"}}}, "set the variable NOT_SET"),
    ],
)
def test_a_faulty_file_names_its_fault(load, content, said):
    with pytest.raises(ConfigError, match=said):
        load(content)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("${}:-a/ \"'", max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)
KEYS = st.sampled_from(["command", "args", "env", "url", "headers", "cwd", "oauth", "declare"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.sampled_from([{"command": "x"}, {"url": "http://x"}]), st.dictionaries(KEYS, VALUES))
def test_any_entry_loads_or_is_refused_in_words(load, base, entry):
    try:
        assert len(load({"mcpServers": {"a": base | entry}})) == 1
    except ConfigError as error:
        assert "server 'a'" in str(error)
