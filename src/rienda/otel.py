"""OpenTelemetry spans by the GenAI conventions, made from a run's events."""

import json
from dataclasses import dataclass, field
from typing import Any

from rienda.core import events as e
from rienda.core.calls import call_id
from rienda.core.messages import NO_USAGE, Usage
from rienda.extras import require

require("otel", "tracing", "opentelemetry")

from opentelemetry import trace  # noqa: E402
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider  # noqa: E402

__all__ = ["Tracing", "is_exporting"]

_SCHEMA = "https://opentelemetry.io/schemas/1.41.0"
_PROVIDERS = {
    "openai-chat": "openai",
    "gemini": "gcp.gemini",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
}
_FINISHES = {"end": "stop", "refusal": "content_filter", "invalid": "error"}
Attributes = dict[str, Any]


@dataclass
class _Stretch:
    """A run from when a driver takes it until it ends, waits or is handed over."""

    span: Span
    brief: e.Briefing
    at: float
    """When its last event came, and so when a request to the model would have begun."""
    verdicts: dict[str, e.Judged]
    calls: dict[str, Span] = field(default_factory=dict)


def is_exporting() -> bool:
    """Whether the process has set a global provider. Without one, spans go nowhere."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _nanos(at: float) -> int:
    return round(at * 1e6) * 1000


def _model(name: str) -> tuple[str, Attributes]:
    """Of a list of fallbacks, the first."""
    provider, _, model = name.partition(", ")[0].partition(":")
    model = model or provider
    named = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider)}
    return model, (named | {"gen_ai.request.model": model} if name else {})


def _usage(usage: Usage) -> Attributes:
    counts: Attributes = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "rienda.cost": float(usage.cost or 0),
    }
    return {name: count for name, count in counts.items() if count}


def _message(role: str, text: str, *parts: Attributes, **more: str) -> str:
    said = [{"type": "text", "content": text}] if text else []
    return json.dumps([{"role": role, "parts": [*said, *parts], **more}], ensure_ascii=False)


def _end(span: Span, at: float, error: str = "") -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(_nanos(at))


class Tracing:
    """A watcher, for `Agent(watchers=[Tracing()])`. It covers the agent's sub-agents too.

    `provider` defaults to the global one. With `content`, spans carry tasks, replies, arguments,
    results and the gate's reasons.
    """

    def __init__(self, provider: TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer = trace.get_tracer("rienda", tracer_provider=provider, schema_url=_SCHEMA)
        self._content = content
        self._open: dict[str, _Stretch] = {}

    def __call__(self, entry: e.Entry) -> None:
        event, at = entry.event, entry.at
        if isinstance(event, e.Briefing):
            self._begin(entry.run, event, at)
        elif stretch := self._open.get(entry.run):
            match event:
                case e.Replied() | e.ModelFailed() | e.PlanFaulted():
                    self._chat(stretch, event, at)
                case e.PlanProposed(author="planner") | e.Compacted(summary=str()):
                    self._chat(stretch, event, at)
                case e.Judged():
                    self._judged(stretch, event, at)
                case e.CallStarted():
                    self._start_call(stretch, stretch.verdicts[event.call], at)
                case e.CallFinished() | e.CallLost() | e.CallAsked() | e.CallParked():
                    self._end_call(stretch, event, at)
                case e.Released() | e.RunEnded():
                    self._finish(entry.run, event, at)
            stretch.at = at

    def _start(
        self, operation: str, name: str, parent: Span | None, at: float, attributes: Attributes
    ) -> Span:
        return self._tracer.start_span(
            f"{operation} {name}",
            trace.set_span_in_context(parent) if parent else None,
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {"gen_ai.operation.name": operation} | attributes,
            start_time=_nanos(at),
        )

    def _begin(self, run: str, brief: e.Briefing, at: float) -> None:
        if run in self._open:  # Its last driver lost the journal, or was fenced out.
            self._finish(run, e.RunEnded("failed"), self._open[run].at)
        above = self._open.get(brief.parent)
        parent = above.calls.get(call_id(int(run.rpartition("~")[2]))) if above else None
        attributes = _model(brief.model)[1] | {
            "gen_ai.agent.name": brief.agent,
            "gen_ai.conversation.id": above.brief.conversation if above else brief.conversation,
            "rienda.run.id": run,
        }
        if self._content:
            attributes["gen_ai.input.messages"] = _message("user", brief.task)
        span = self._start("invoke_agent", brief.agent, parent, at, attributes)
        self._open[run] = _Stretch(span, brief, at, {each.call: each for each in brief.calls})

    def _chat(self, stretch: _Stretch, event: e.Event, at: float) -> None:
        model, attributes = _model(stretch.brief.model)
        attributes |= _usage(getattr(event, "usage", NO_USAGE))
        if isinstance(event, e.Replied):
            finish = _FINISHES.get(event.stop, event.stop)
            finish = "tool_call" if event.calls and event.stop == "end" else finish
            attributes["gen_ai.response.finish_reasons"] = [finish]
            if event.model:  # A fallback may have answered.
                answered, its = _model(event.model)
                attributes["gen_ai.response.model"] = answered
                attributes["gen_ai.provider.name"] = its["gen_ai.provider.name"]
            if self._content:
                calls = [
                    {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments}
                    for c in event.calls
                ]
                said = _message("assistant", event.text, *calls, finish_reason=finish)
                attributes["gen_ai.output.messages"] = said
        span = self._start("chat", model, stretch.span, stretch.at, attributes)
        _end(span, at, event.kind if isinstance(event, e.ModelFailed) else "")

    def _judged(self, stretch: _Stretch, event: e.Judged, at: float) -> None:
        stretch.verdicts[event.call] = event
        if event.verdict != "allow":
            attributes = {"gen_ai.tool.call.id": event.call, "rienda.verdict": event.verdict}
            if event.definition or self._content:  # An unknown name is the model's own text.
                attributes["gen_ai.tool.name"] = event.tool
            if self._content:
                attributes["rienda.reason"] = event.reason
            stretch.span.add_event("rienda.gate", attributes, _nanos(at))

    def _start_call(self, stretch: _Stretch, judged: e.Judged, at: float) -> None:
        attributes = {
            "gen_ai.tool.name": judged.tool,
            "gen_ai.tool.call.id": judged.call,
            "gen_ai.tool.type": "function",
            "rienda.effect": judged.effect,
            "rienda.verdict": judged.verdict,
        }
        if self._content:
            arguments = json.dumps(judged.arguments, ensure_ascii=False)
            attributes["gen_ai.tool.call.arguments"] = arguments
        span = self._start("execute_tool", judged.tool, stretch.span, at, attributes)
        stretch.calls[judged.call] = span

    def _end_call(
        self,
        stretch: _Stretch,
        event: e.CallFinished | e.CallLost | e.CallAsked | e.CallParked,
        at: float,
    ) -> None:
        if (span := stretch.calls.pop(event.call, None)) is None:
            return
        error = "unknown" if isinstance(event, e.CallLost) else ""
        if isinstance(event, e.CallFinished):
            error = event.error
            if self._content:
                span.set_attribute("gen_ai.tool.call.result", event.text)
        _end(span, at, error)

    def _finish(self, run: str, event: e.Released | e.RunEnded, at: float) -> None:
        stretch = self._open.pop(run)
        for span in stretch.calls.values():
            _end(span, at, "interrupted")
        if isinstance(event, e.Released):
            status = "waiting" if event.waiting else "running"
        else:
            status = event.status
            if self._content and event.output:
                said = _message("assistant", event.output, finish_reason="stop")
                stretch.span.set_attribute("gen_ai.output.messages", said)
        stretch.span.set_attribute("rienda.status", status)
        _end(stretch.span, at, "failed" if status == "failed" else "")
