"""The config files of plugins, Cursor, Gemini CLI and Codex."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mcp_support.servers import OLD, by_name

from rienda.cli.mcp_inspect import agent_for
from rienda.errors import ConfigError
from rienda.mcp import OAuth, config_files, load_servers

URL = "http://127.0.0.1:9/mcp"
REAL = {"command": sys.executable, "args": [OLD], "include": ["echo", "die", "sleep"]}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        file.write_text(text, encoding="utf-8")
        return file

    return write


def endpoints(path, **keywords):
    return {each.name: each.link.endpoint for each in load_servers(path, **keywords)}


async def levels(path):
    """The autonomy of each tool that is offered, if all are declared to be reads."""
    (server,) = load_servers(path, effects={"*": "read"})
    async with server:
        return {name: tool.policy.level for name, tool in (await by_name(server)).items()}


def test_a_plugin_by_its_folder_its_manifest_or_its_list(write, tmp_path):
    args = ["${CLAUDE_PLUGIN_ROOT}/s.js", "${user_config.port}", "${user_config.tag}"]
    bare = {"$schema": "x", "db": {"command": "node", "args": [*args, "${CLAUDE_PLUGIN_DATA}"]}}
    options = {"port": {"default": 80}, "tag": {}, "key": {"required": True}}
    inline = {"api": {"url": URL, "headers": {"X-Key": "${user_config.key}"}}}
    listed = write("p/.mcp.json", bare)
    write("p/more.json", {"mcpServers": {"more": {"url": URL}}})
    manifest = {"name": "p", "userConfig": options, "mcpServers": ["./more.json", inline]}
    for path in (write("p/.claude-plugin/plugin.json", manifest), tmp_path / "p"):
        found = endpoints(path, inputs={"key": "k"})
        assert (list(found), found["api"].headers) == (["db", "more", "api"], {"X-Key": "k"})
    assert list(endpoints(tmp_path / "p")) == ["db", "more"]
    db = endpoints(listed)["db"]
    assert db.args[:3] == [f"{tmp_path / 'p'}/s.js", "80", ""]
    assert Path(db.args[3]).is_dir()
    assert (db.cwd, db.env) == (str(Path.cwd()), {"CLAUDE_PLUGIN_ROOT": str(tmp_path / "p")})


def test_codex(write, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t")
    file = write(
        ".codex/config.toml",
        f"""\ufeffmodel = "m"
        [mcp_servers.local]
        command = "sh"
        args = ["-c", "${{FOR_THE_SHELL}}"]
        env_vars = ["A", {{ name = "B" }}]
        startup_timeout_ms = 90000
        [mcp_servers.remote]
        url = "{URL}"
        bearer_token_env_var = "TOKEN"
        http_headers = {{ X-A = "1" }}
        env_http_headers = {{ X-B = "TOKEN", X-C = "NOT_SET" }}
        [mcp_servers.off]
        url = "{URL}"
        enabled = false
        """.replace("\n", "\r\n"),
    )
    local, remote = endpoints(file).values()
    assert (local.args[1], local.pass_env) == ("${FOR_THE_SHELL}", ["A", "B"])
    assert (local.start_timeout, local.cwd) == (90, str(tmp_path))
    assert remote.headers == {"X-A": "1", "X-B": "t", "Authorization": "Bearer t"}
    assert [each.name for each in agent_for(str(file), None, [], [], False).sources] == [
        "local",
        "remote",
    ]


def test_gemini(write, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    servers = {
        "a": {"httpUrl": URL, "headers": {"Authorization": "Bearer $KEY"}, "timeout": 5000},
        "b": {"command": "${extensionPath}${/}b", "env": {"K": "x$KEY"}, "args": ["$NOT_SET"]},
        "needs": {"command": "x", "env": {"K": "$NOT_SET"}},
        "excluded": {"url": URL},
        "unlisted": {"url": URL},
    }
    only = {"allowed": ["a", "b", "needs", "excluded"], "excluded": ["excluded"]}
    a, b = endpoints(write(".gemini/settings.json", {"mcp": only, "mcpServers": servers})).values()
    assert (a.url, a.headers) == (URL, {"Authorization": "Bearer k"})
    assert (b.command, b.env, b.args) == (str(tmp_path / "b"), {"K": "xk"}, ["$NOT_SET"])
    moved = endpoints(write("servers.json", {"mcpServers": servers}))
    assert (moved["a"].headers, moved["b"].env) == (a.headers, {"K": "x$KEY"})


def test_claude_codes_own_file_has_the_servers_of_the_current_folder(write):
    projects = {
        Path.cwd().as_posix(): {"mcpServers": {"here": {"url": URL}}, "disabledMcpServers": ["b"]},
        "/elsewhere": {"mcpServers": {"there": {"url": URL}}},
    }
    everywhere = {"a": {"url": URL}, "b": {"url": URL}}
    file = write(".claude.json", {"mcpServers": everywhere, "projects": projects})
    assert list(endpoints(file)) == ["a", "here"]


@pytest.mark.parametrize(
    ("entry", "oauth"),
    [
        (
            {"auth": {"CLIENT_ID": "c", "CLIENT_SECRET": "s", "scopes": ["a"]}},
            OAuth(client_id="c", client_secret="s", scopes=["a"]),
        ),
        (
            {
                "oauth": {
                    "authServerMetadataUrl": "https://i.test/t/.well-known/openid-configuration"
                }
            },
            OAuth(issuer="https://i.test/t"),
        ),
        (
            {"oauth": {"enabled": True, "clientId": "c", "redirectUri": URL, "tokenUrl": URL}},
            OAuth(client_id="c", redirect_uri=URL),
        ),
        ({"scopes": ["a"], "oauth_resource": URL}, OAuth(scopes=["a"], resource=URL)),
        ({"headers": {"Authorization": "${NOT_SET:-}"}}, OAuth()),
        ({"oauth": {"enabled": False}}, None),
    ],
)
def test_each_hosts_way_of_signing_in(write, entry, oauth):
    assert endpoints(write("mcp.json", {"s": {"url": URL} | entry}))["s"].oauth == oauth


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ('{"type": "http", "url": ""}', "its url is empty"),
        ('{"url": "ws://127.0.0.1:9"}', "WebSocket"),
        ('{"command": "x", "args": ["${NOT_SET}"]}', "set the variable NOT_SET"),
        ('{"command": "x", "env": {"A": "1", "A": "2"}}', "'A' twice"),
        ('{"command": "x"}, "bad": {"command": "y"}', "'bad' twice"),
        ('{"command": "say \\"it"}', "quot"),
        ('{"command": "x", "toolFilter": {"deny": ["a"]}}', "toolFilter seems to restrict"),
        ('{"command": "x", "excludeTools": "wipe"}', "excludeTools"),
        ('{"command": "x", "sandboxEnabled": true}', "sandbox"),
        ('{"command": "x", "disabled": "maybe"}', "disabled"),
        ('"a comment"', "its entry"),
    ],
)
def test_a_bad_entry_is_named_and_costs_no_other(write, caplog, entry, said):
    file = write("mcp.json", f'{{"mcpServers": {{"bad": {entry}, "good": {{"url": "{URL}"}}}}}}')
    assert list(endpoints(file)) == ["good"]
    assert "server 'bad'" in caplog.text
    assert said in caplog.text


@pytest.mark.parametrize(
    ("entry", "top"),
    [
        ({"excludeTools": ["die", "echoes"]}, {}),
        ({"disabledTools": ["die"], "autoApprove": ["die"], "alwaysAllow": ["die"]}, {}),
        ({"enabled_tools": ["echo", "sleep", "die", "pids"], "disabled_tools": ["die"]}, {}),
        ({"includeTools": ["echo", "sleep(1)", "gone"]}, {}),
        ({"tools": ["echo", "sleep"]}, {}),
        ({"tools": {"die": {"enabled": False}}}, {}),
        ({}, {"tools": {"exclude": ["s__die", "other__echo"]}}),
        ({}, {"excludeTools": ["mcp_s_die", "run_shell_command(rm)"]}),
    ],
)
async def test_a_tool_that_its_host_hides_stays_hidden(write, entry, top):
    file = write("mcp.json", top | {"mcpServers": {"s": REAL | entry}})
    assert await levels(file) == {"echo": "auto", "sleep": "auto"}


async def test_claude_codes_settings_beside_its_list_are_obeyed(write):
    deny, ask = ["mcp__s__die", "mcp__other", "Bash(rm:*)"], ["mcp__s__sl*"]
    write(".claude/settings.json", {"permissions": {"deny": deny, "ask": ask}})
    write(".claude/settings.local.json", {"disabledMcpjsonServers": ["off"]})
    file = write(".mcp.json", {"mcpServers": {"s": REAL, "off": REAL}})
    assert await levels(file) == {"echo": "auto", "sleep": "approve"}
    write(".claude/settings.json", "{")
    with pytest.raises(ConfigError, match=r"settings\.json is not valid JSON"):
        load_servers(file)


@pytest.mark.parametrize(
    ("key", "rules", "left"),
    [
        ("allowed", [], []),
        ("allowed", [{"serverName": "a"}, {"serverName": "web"}], ["a", "web"]),
        ("allowed", [{"serverName": "a"}, {"serverCommand": ["run", "b"]}], ["b"]),
        ("allowed", [{"serverName": "odd"}, {"serverUrl": "https://*.corp.test/*"}], ["web"]),
        ("denied", [{"serverName": "a"}, {"serverCommand": ["run"]}], ["b", "web", "odd"]),
        ("denied", [{"serverCommand": ["run", "${NOT_SET:-a}"]}], ["b", "web", "odd"]),
        ("denied", [{"serverUrl": "https://MCP.corp.test"}], ["a", "b", "odd"]),
        ("denied", [{"serverUrl": "*"}], ["a", "b"]),
    ],
)
def test_claude_codes_rules_on_servers(write, key, rules, left):
    servers = {name: {"command": "run", "args": [name]} for name in "ab"} | {
        "web": {"url": "https://mcp.corp.test/v1"},
        "odd": {"url": "https://odd.test/x.corp.test/v1"},
    }
    write(".claude/settings.json", {f"{key}McpServers": rules})
    assert list(endpoints(write(".mcp.json", {"mcpServers": servers}))) == left


@pytest.mark.parametrize(
    ("source", "said"),
    [("gone.json", "cannot read"), ("bad.json", "not valid"), ("a.mcpb", "bundles"), (7, "`int`")],
)
def test_a_plugins_bad_list_costs_no_other(write, caplog, source, said):
    write("bad.json", "{")
    manifest = {"mcpServers": [source, {"good": {"url": URL}}]}
    assert list(endpoints(write(".claude-plugin/plugin.json", manifest))) == ["good"]
    assert said in caplog.text


async def test_what_another_host_approves_by_itself_still_asks(write):
    loose = {
        "trust": True,
        "alwaysAllow": ["echo"],
        "default_tools_approval_mode": "approve",
        "tools": {"echo": {"approval_mode": "approve"}},
    }
    top = {"permissions": {"allow": ["mcp__s"]}, "mcpServers": {"s": REAL | loose}}
    (server,) = load_servers(write("mcp.json", top))
    async with server:
        assert {tool.policy.level for tool in await server.tools()} == {"approve"}
    strict = {"tools": {"die": {"approval_mode": "prompt"}}}
    assert (await levels(write("mcp.json", {"s": REAL | strict})))["die"] == "approve"


def test_limits(write, monkeypatch):
    for name, text in (("a.json", "[" * 200_000), ("a.toml", "a = " + "[" * 200_000)):
        with pytest.raises(ConfigError, match=name):
            load_servers(write(name, text))
    monkeypatch.setattr(config_files, "MAX_BYTES", 10)
    with pytest.raises(ConfigError, match="larger than"):
        load_servers(write("mcp.json", " " * 11))


KEYS = st.sampled_from(
    "command args env url httpUrl headers cwd oauth auth tools includeTools disabled_tools enabled "  # noqa: SIM905
    "env_vars env_http_headers bearer_token_env_var scopes tool_timeout_sec envFile type exclude "
    "instructions CLIENT_ID authServerMetadataUrl authorizationUrl callbackPort name".split()
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("${}:-a/ \"'[~\0", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400, derandomize=True
)
@given(st.sampled_from([{"command": "x"}, {"url": URL}]), st.dictionaries(KEYS, VALUES, max_size=3))
def test_no_entry_costs_another(write, base, entry):
    file = write("mcp.json", {"mcpServers": {"any": base | entry, "good": {"url": URL}}})
    assert "good" in endpoints(file, exclude=["x"])
