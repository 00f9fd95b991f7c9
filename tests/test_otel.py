import asyncio
import json
import subprocess
import sys
from decimal import Decimal

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode
from runtime.bank import POISON, Bank, pay

from rienda import Agent, Decision, tool
from rienda.core.messages import Usage
from rienda.models import ModelError, Reply
from rienda.otel import Tracing
from rienda.testing import ScriptedModel, call


@pytest.fixture
def provider(caplog):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = exporter.get_finished_spans
    yield provider
    assert not caplog.get_records("call")  # Both the loop and the SDK only log a watcher's faults.


def tree(spans, parent=None):
    mine = [span for span in spans if (span.parent and span.parent.span_id) == parent]
    return [(span.name, *tree(spans, span.context.span_id)) for span in mine]


def test_spans_follow_the_conventions(provider):
    usage = Usage(100, 20, 60, 10, 5, Decimal("0.5"))
    first = Reply(calls=(pay(10),), usage=usage, model="openai-chat:backup")
    agent = Bank().agent(first, "Paid.", watchers=[Tracing(provider)])
    agent.llm.name = "anthropic:main, openai-chat:backup"
    with provider.get_tracer("app").start_as_current_span("request"):
        run = agent.run_sync("Pay", conversation="c")

    chat, transfer, _, invoke, _ = spans = provider.spans()
    steps = ("chat main",), ("execute_tool transfer",), ("chat main",)
    assert tree(spans) == [("request", ("invoke_agent bank", *steps))]
    assert [span.kind for span in (chat, transfer, invoke)] == [
        SpanKind.CLIENT,
        *[SpanKind.INTERNAL] * 2,
    ]
    assert dict(chat.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "main",
        "gen_ai.response.model": "backup",
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_creation.input_tokens": 10,
        "gen_ai.usage.reasoning.output_tokens": 5,
        "rienda.cost": 0.5,
    }
    assert dict(invoke.attributes).items() >= {
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.conversation.id", "c"),
        ("rienda.run.id", run.id),
        ("rienda.status", "done"),
    }
    assert transfer.attributes["gen_ai.tool.call.id"] == run.calls[0].id
    assert transfer.start_time / 1e9 == pytest.approx(run.calls[0].started_at, abs=1e-5, rel=0)
    assert invoke.start_time <= chat.start_time <= chat.end_time <= transfer.start_time
    used = {name for span in spans for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


def test_content_is_off_unless_asked_for_and_secrets_stay_masked(provider):
    turns = ([call("read_mail"), pay(4321, "hunter2"), call("Zenobia")], "Quite done.")

    def exported(**settings):
        before = len(provider.spans())
        agent = Bank(secret=["to"], cap=None).agent(*turns)
        run = agent.replace(watchers=[Tracing(provider, **settings)]).run_sync("The task")
        agent.approve(run.pending[0].id, by="ops")
        agent.replace(watchers=[Tracing(provider, **settings)]).resume_sync(run.id)
        parts = [part for span in provider.spans()[before:] for part in (span, *span.events)]
        return [{k: v for k, v in p.attributes.items() if not k.endswith(".id")} for p in parts]

    texts = ("The task", POISON, "4321", "Zenobia", "Quite done.", "untrusted text", "hunter2")
    plain, full = json.dumps(exported()), json.dumps(exported(content=True))
    assert [text for text in texts if text in plain] == []
    assert [text for text in texts if text not in full] == ["untrusted text", "hunter2"]


def test_a_resumed_run_names_its_agent_and_tool_in_a_new_process(provider):
    agent = Bank().agent(pay(400), "Paid.")
    run = agent.replace(watchers=[Tracing(provider)]).run_sync("Pay")
    agent.approve(run.pending[0].id, by="ops")
    agent.replace(watchers=[Tracing(provider)]).resume_sync(run.id)
    assert tree(provider.spans()) == [
        ("invoke_agent bank", ("chat scripted",)),
        ("invoke_agent bank", ("execute_tool transfer",), ("chat scripted",)),
    ]
    waiting = provider.spans()[1]
    assert waiting.attributes["rienda.status"] == "waiting"
    assert [event.attributes["rienda.verdict"] for event in waiting.events] == ["ask"]


def test_a_sub_agent_is_under_its_call(provider):
    script = ScriptedModel(call("bank", task="Pay"), "Done.")
    tools = [Bank().agent(pay(10), "Paid.")]
    Agent(script, name="boss", tools=tools, watchers=[Tracing(provider)]).run_sync("Go")
    chat = ("chat scripted",)
    inner = ("invoke_agent bank", chat, ("execute_tool transfer",), chat)
    assert tree(provider.spans()) == [
        ("invoke_agent boss", chat, ("execute_tool bank", inner), chat)
    ]


def test_failures_have_a_type(provider):
    turns = pay(1, "nobody"), pay(1, "flaky"), ModelError("outage", "down")
    agent = Bank().agent(*turns, watchers=[Tracing(provider)])
    agent.run_sync("Pay", approver=lambda _: Decision("happened", "ops"))
    failed = [span for span in provider.spans() if span.status.status_code is StatusCode.ERROR]
    assert [s.attributes["error.type"] for s in failed] == [
        "refused",
        "unknown",
        "outage",
        "failed",
    ]


async def test_a_cancelled_run_leaves_no_span_open(provider):
    entered = asyncio.Event()

    @tool(effect="read")
    async def slow() -> str:
        """Never ends."""
        entered.set()
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel(call("slow")), tools=[slow], watchers=[Tracing(provider)])
    running = asyncio.create_task(agent.run("Go", id="r"))
    await entered.wait()
    agent.cancel("r")
    await running
    _, tool_span, invoke = provider.spans()
    assert tool_span.attributes["error.type"] == "interrupted"
    assert invoke.attributes["rienda.status"] == "stopped"


def test_an_untraced_run_imports_none_of_it():
    script = (
        "import sys; from rienda import Agent; from rienda.testing import ScriptedModel\n"
        "Agent(ScriptedModel('Hi')).run_sync('Hi'); sys.exit('opentelemetry' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
