"""Runs the calls that the gate has let through. Intent is stored first, and the outcome after."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from rienda.catalogue.builtins import Builtin, BuiltinContext, BuiltinResult
from rienda.catalogue.sub_agents import SubAgentTool
from rienda.core import events as e
from rienda.core import prompts
from rienda.core.calls import CallState
from rienda.core.secrets import redacted
from rienda.core.state import State
from rienda.errors import CapExceeded, InvalidArguments, OutcomeUnknown, RiendaError, ToolError
from rienda.journal.log import RunLog
from rienda.loop import judging, late, starting, undoing
from rienda.text import storable
from rienda.tools import Answer, Context, Output, Question, Tool
from rienda.tools.invoke import on_late_outcome
from rienda.tools.results import as_output, has_text

if TYPE_CHECKING:
    from rienda.loop.driver import Driver

RESULT_CHARS = 24_000
"""Of a longer result, or one above a quarter of the context budget, the model sees a third."""
OUT_OF_TIME = "it reached its limit of working time (Limits.seconds)"


@dataclass(slots=True)
class _Job:
    call: CallState
    tool: Tool
    values: dict[str, Any]


async def perform(driver: "Driver", calls: list[CallState]) -> None:
    if (left := driver.seconds_left()) is not None and left <= 0:
        await driver.write(e.RunEnded("stopped", OUT_OF_TIME, final=driver.state.started.modelless))
        return
    jobs = []
    for call in calls:
        job = await _prepare(driver, call)
        if isinstance(job, e.Event):
            await driver.write(job)
            return
        jobs.append(job)
    if not driver.log.number and any(call.verdict.charges for call in calls):
        await driver.write()  # If a reservation fails, there must be a run to go back to.
    try:
        if not await driver.write(*(e.CallStarted(call.call.id) for call in calls)):
            return
    except asyncio.CancelledError:
        _record_unmade(driver, calls[0].call.id)
        raise
    except CapExceeded as error:
        # Another call took the room since the verdict. The gate says what follows from that.
        for call in [each for each in driver.state.turn if each.key == error.args[0]]:
            if driver.state.driver == driver.name:
                await driver.write(await judging.verdict_on(driver, call))
        return
    if len(jobs) == 1:
        await _run(driver, jobs[0], alone=True)
        return
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(_run(driver, job))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _record_unmade(driver: "Driver", name: str) -> None:
    """Cancelled while its start was being stored, an effect is known not to have happened."""
    call = driver.state.history.calls[name]
    ours = driver.state.driver == driver.name and call.phase == "running"
    if ours and not (call.is_read or call.losses or call.verdict.delegate):
        driver.log.stage(e.CallFinished(name, prompts.CANCELLED, "refused", trusted=True))


async def _prepare(driver: "Driver", call: CallState) -> _Job | e.Event:
    """The tool and the very values that the gate saw, or the event that says why they are gone."""
    judged = call.verdict
    tool = await judging.tool_for(driver, call, judged.tool)
    if tool and tool.definition == judged.definition:
        if (values := driver.parsed.pop(call.call.id, None)) is not None:
            return _Job(call, tool, values)
        for source in (judging.requested(call)[1], judged.arguments or {}):
            with contextlib.suppress(InvalidArguments):
                values, arguments = judging.parsed(tool, source)
                if arguments == judged.arguments:
                    return _Job(call, tool, values)
    if call.started_at is not None:
        return e.CallLost(call.call.id, "the tool changed while the call was unfinished", False)
    again = await judging.verdict_on(driver, call)
    if again.verdict == "ask":
        reason = f"the tool has changed since the last verdict; {again.reason}"
        return msgspec.structs.replace(again, reason=reason)
    if again.verdict == "allow" and again.definition == judged.definition:
        reason = "its arguments no longer validate to what the gate saw"
        return msgspec.structs.replace(again, verdict="deny", reason=reason)
    return again


async def _run(driver: "Driver", job: _Job, alone: bool = False) -> None:
    call, tool = job.call, job.tool
    if isinstance(tool, SubAgentTool):
        events = [await _delegate(driver, call, tool, job.values["task"])]
    else:
        deps = driver.options.deps
        if isinstance(tool, Builtin):
            deps = BuiltinContext(driver.state, driver.toolbox, _result_chars(driver) // 3)
        answers = tuple(Answer(*each) for each in call.answers)
        context = Context(deps, driver.state.id, call.call.id, call.key, answers=answers)
        if driver.options.on_event:
            loop = asyncio.get_running_loop()

            def progress(text: str) -> None:
                with contextlib.suppress(RuntimeError):  # The tool has outlived the loop.
                    loop.call_soon_threadsafe(driver.show_now, e.Progress(call.call.id, text))

            context.progress = progress
        outcome = await (_read if call.is_read else _act)(driver, job, context)
        events = [_event_for(driver, job, outcome)]
        if isinstance(outcome, BuiltinResult) and outcome.event:
            events.append(outcome.event)
    running = driver.state.history.calls[call.call.id].phase == "running"
    try:
        if running and driver.state.driver == driver.name:
            if alone and call.is_read:  # The next step commits it, with whatever that step adds.
                for event in events:
                    driver.log.stage(event)
            else:
                await driver.write(*events)
    finally:  # The takeover that refused the write may also have interrupted it.
        if driver.state.driver != driver.name and not call.is_read:
            await driver.journal.run_blocking(_record_late, driver, call, events[0])


async def _invoke(job: _Job, context: Context[Any]) -> Any:
    """The tool's value, or its exception."""
    try:
        return await job.tool.invoke(job.values, context)
    except (Exception, SystemExit) as error:
        return error
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return OutcomeUnknown("the tool cancelled itself")


async def _read(driver: "Driver", job: _Job, context: Context[Any]) -> Any:
    seconds = min(job.tool.policy.timeout, driver.seconds_left() or job.tool.policy.timeout)
    try:
        async with asyncio.timeout(seconds):
            return await _invoke(job, context)
    except TimeoutError:
        return BuiltinResult(Output(f"Failed: no result came within {seconds:.3g} s.", error=True))


async def _act(driver: "Driver", job: _Job, context: Context[Any]) -> Any:
    """An effect is never cut off midway. If it outlives its timeout, its result is taken late."""
    straggler = late.Straggler(
        lambda outcome: _record_late(driver, job.call, _event_for(driver, job, outcome))
    )
    token = on_late_outcome.set(straggler.report)
    task = asyncio.create_task(_invoke(job, context))
    on_late_outcome.reset(token)
    try:
        await asyncio.wait([task], timeout=job.tool.policy.timeout)
    except asyncio.CancelledError:
        straggler.follow(task, getattr(job.tool.invoke, "blocking", False))
        raise
    if task.done():
        return OutcomeUnknown("the tool was cancelled") if task.cancelled() else task.result()
    straggler.follow(task, getattr(job.tool.invoke, "blocking", False))
    return OutcomeUnknown(f"no result came within its timeout of {job.tool.policy.timeout:g} s")


def _record_late(driver: "Driver", call: CallState, event: e.Event) -> None:
    def events(state: State) -> list[e.Event]:
        now = state.history.calls[call.call.id]
        if not isinstance(event, e.CallFinished) or not now.awaits_result:
            return []
        retried = now.verdict.idempotent and now.losses  # Then one attempt's error proves nothing.
        return [] if event.error and retried else [event]

    RunLog.load(driver.journal, driver.state.id).update(events)


def _result_chars(driver: "Driver") -> int:
    return (
        RESULT_CHARS if driver.state.started.modelless else min(RESULT_CHARS, driver.config.budget)
    )


def _shown(driver: "Driver", text: str) -> int:
    most = _result_chars(driver)
    return most // 3 if len(text) > most else 0


def _event_for(driver: "Driver", job: _Job, outcome: Any) -> e.Event:
    name, trusted = job.call.call.id, job.tool.policy.trusted_output
    if isinstance(outcome, Question):
        return e.CallAsked(name, storable(str(outcome)), outcome.schema, outcome.memo)
    if isinstance(outcome, OutcomeUnknown | TimeoutError) and not job.call.is_read:
        return e.CallLost(name, storable(str(outcome))[:500] or "the tool timed out")
    if isinstance(outcome, BaseException):
        refused = isinstance(outcome, ToolError)
        text = storable(f"{'Error' if refused else type(outcome).__name__}: {outcome}")
        shown = _shown(driver, text)
        return e.CallFinished(name, text, "refused" if refused else "failed", trusted, shown=shown)
    if isinstance(outcome, BuiltinResult):
        outcome, trusted = outcome.output, outcome.trusted
    output = as_output(outcome)
    return e.CallFinished(
        name,
        output.text,
        "failed" if output.error else "",
        trusted or not has_text(outcome),
        output.media,
        output.structured,
        _shown(driver, output.text),
    )


async def _delegate(driver: "Driver", call: CallState, tool: SubAgentTool, task: str) -> e.Event:
    name = call.call.id
    try:
        toolbox = await tool.agent.toolbox()
        starting.check_priced(tool.agent, [each.config for each in (driver, *driver.above)])
    except RiendaError as error:
        if driver.state.delegated.get(name):
            raise  # It has work under way, which a later resume can finish.
        return e.CallFinished(name, f"Error: the agent could not start: {error}", "refused")
    log = await driver.journal.run_blocking(starting.child, driver, call, tool.agent, toolbox, task)
    child = driver.children[name] = driver.child(tool.agent, toolbox, log)
    try:
        if not child.state.ended:
            await child.drive(takeover=True)
    finally:
        del driver.children[name]
    state = child.state
    spend, secrets = state.spend(), tuple(sorted(state.history.secrets))
    if not state.ended:
        return e.CallParked(name, spend, secrets)
    view, done = child.view(), state.ended.status == "done"
    text = view.text if done else f"The agent {state.status}: {view.reason}"
    made = (
        []
        if done
        else (await driver.journal.run_blocking(undoing.deeds, log.journal, state)).standing
    )
    if made:
        text += "\n" + prompts.EFFECTS.format(calls=redacted(undoing.listed(made), secrets))
    return e.CallFinished(
        name,
        text,
        "" if done else "failed",
        not state.history.untrusted,
        shown=_shown(driver, text),
        spend=spend,
        secret_texts=secrets,
        standing=undoing.fingerprints(made),
    )
