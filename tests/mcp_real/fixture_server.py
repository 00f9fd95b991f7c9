"""The tools, prompts and resources that the conformance suite asks for by name.

It is tested from behind rienda's gateway, so every message in both directions crosses rienda.
"""

import asyncio
import base64
import warnings
from pathlib import Path

import mcp_types as types
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Audio, Context, Image
from mcp.server.mcpserver.exceptions import ToolError

warnings.simplefilter("ignore")  # Logging is deprecated, and still required of 2025-11-25.
server = MCPServer("fixture", log_level="CRITICAL")
PNG = b"\x89PNG\r\n\x1a\n"
IMAGE = types.ImageContent(data=base64.b64encode(PNG).decode(), mime_type="image/png")
ROOTS = {"method": "roots/list", "params": {}}


def tool(function, name=None):
    server.add_tool(function, name=name, description="A fixture.", structured_output=False)


def embedded(uri):
    resource = types.TextResourceContents(uri=uri, mime_type="text/plain", text="Embedded.")
    return types.EmbeddedResource(resource=resource)


def form(message, **fields):
    fields = {
        name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()
    }
    schema = {"type": "object", "properties": fields}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def sample(text):
    messages = [{"role": "user", "content": {"type": "text", "text": text}}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


def ask(ctx, *rounds):
    """Puts each round of requests in turn, and then says what the last was answered."""
    stage = int(ctx.request_state or 0)
    if rounds[stage].keys() <= (ctx.input_responses or {}).keys():
        stage += 1
    if stage == len(rounds):
        return f"state-ok: {[each.model_dump() for each in ctx.input_responses.values()]}"
    return types.InputRequiredResult.model_validate(
        {"inputRequests": rounds[stage], "requestState": str(stage)}
    )


def asking(name, *rounds):
    def function(ctx: Context) -> str | types.InputRequiredResult:
        return ask(ctx, *rounds)

    tool(function, name)


tool(lambda: "This is a simple text response for testing.", "test_simple_text")
tool(lambda: Image(data=PNG, format="png"), "test_image_content")
tool(lambda: Audio(data=b"RIFF", format="wav"), "test_audio_content")
tool(lambda: embedded("test://embedded-resource"), "test_embedded_resource")
tool(lambda: ["Mixed:", IMAGE, embedded("test://mixed")], "test_multiple_content_types")

NAME = {"user_name": form("What is your name?", name="string")}
CONFIRM = {"confirm": form("Please confirm", ok="boolean")}
for suffix, rounds in {
    "elicitation": [NAME],
    "sampling": [{"capital_question": sample("What is the capital of France?")}],
    "list_roots": [{"client_roots": ROOTS}],
    "request_state": [CONFIRM],
    "tampered_state": [CONFIRM],
    "multiple_inputs": [NAME | {"greeting": sample("Greet"), "client_roots": ROOTS}],
    "multi_round": [{"step1": form("Name?", name="string")}, {"step2": form("?", color="string")}],
}.items():
    asking(f"test_input_required_result_{suffix}", *rounds)
asking("test_streaming_elicitation", NAME)

OPTIONS = ["option1", "option2", "option3"]
TITLED = [{"const": f"value{n}", "title": f"Option {n}"} for n in (1, 2, 3)]
defaults = form(
    "Check these",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
enums = form(
    "Choose",
    untitledSingle={"type": "string", "enum": OPTIONS},
    titledSingle={"type": "string", "oneOf": TITLED},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": OPTIONS},
    untitledMulti={"type": "array", "items": {"type": "string", "enum": OPTIONS}},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
asking("test_elicitation_sep1034_defaults", {"form": defaults})
asking("test_elicitation_sep1330_enums", {"form": enums})


@tool
def test_elicitation(message: str, ctx: Context) -> str | types.InputRequiredResult:
    return ask(ctx, {"form": form(message, username="string", email="string")})


@tool
def test_sampling(prompt: str, ctx: Context) -> str | types.InputRequiredResult:
    return ask(ctx, {"sample": sample(prompt)})


@tool
def test_input_required_result_capabilities(ctx: Context) -> str | types.InputRequiredResult:
    offered = ctx.session.client_capabilities
    wanted = {"elicitation": NAME["user_name"], "sampling": sample("Greet")}
    return ask(
        ctx, {key: each for key, each in wanted.items() if getattr(offered, key) is not None}
    )


@tool
def test_missing_capability(ctx: Context) -> str:
    if ctx.session.client_capabilities.sampling is None:
        raise MCPError(-32021, "Needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return "It has sampling."


@tool
def test_error_handling():
    raise ToolError("This tool intentionally returns an error for testing")


@tool
async def test_tool_with_progress(ctx: Context) -> str:
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "Done."


async def logs(ctx: Context) -> str:
    for stage in ("execution started", "processing data", "execution completed"):
        await ctx.info(f"Tool {stage}")
        await asyncio.sleep(0.05)
    return "Done."


tool(logs, "test_tool_with_logging")
tool(logs, "test_logging_tool")


@tool
async def test_trigger_tool_change(ctx: Context) -> str:
    await ctx.notify_tools_changed()
    return "Changed."


@tool
async def test_trigger_prompt_change(ctx: Context) -> str:
    await ctx.notify_prompts_changed()
    return "Changed."


for uri, content, mime in (
    ("test://static-text", "This is the content of the static text resource.", "text/plain"),
    ("test://watched-resource", "Watched.", "text/plain"),
    ("test://static-binary", PNG, "image/png"),
):
    read = (lambda value: lambda: value)(content)
    server.resource(uri, name=Path(uri).name, description="A fixture.", mime_type=mime)(read)


@server.resource("test://template/{id}/data", description="A fixture.")
def template(id: str) -> str:
    return f"Data for ID: {id}"


@server.prompt(description="A fixture.")
def test_simple_prompt():
    return "This is a simple prompt for testing."


@server.prompt(description="A fixture.")
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt(description="A fixture.")
def test_prompt_with_embedded_resource(resourceUri: str):
    return [{"role": "user", "content": embedded(resourceUri)}, "Process the resource above."]


@server.prompt(description="A fixture.")
def test_prompt_with_image():
    return [{"role": "user", "content": IMAGE}, "Analyze the image above."]


@server.prompt(description="A fixture.")
def test_input_required_result_prompt(ctx: Context):
    return ask(ctx, {"user_context": form("What context?", context="string")})


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[argument.value + "is"])


server.run()
