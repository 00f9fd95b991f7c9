"""Running every case several times, concurrently, and resuming after an interruption."""

import contextlib
import dataclasses
import importlib
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import msgspec

from rienda import models
from rienda.agent import Agent
from rienda.background import block_on
from rienda.catalogue.toolbox import RESERVED
from rienda.errors import ConfigError, Conflict, nearest
from rienda.evals.assertions import Assertion, tools_named
from rienda.evals.case import Case
from rienda.evals.concurrency import each_of
from rienda.evals.results import NO_TOOL, Evaluation, Trial
from rienda.evals.spelling import identifier
from rienda.evals.stage import catalogue
from rienda.evals.suite import distinct, load_suite
from rienda.evals.trial import Examiner, digest
from rienda.models import Model
from rienda.references import load_object

MAX_TRIALS = 1_000_000
Suite = str | os.PathLike[str] | Case | Sequence[Case]


class Options(TypedDict, total=False):
    trials: int
    """How many times each case is run. Default: 4."""
    concurrency: int | None
    tags: Sequence[str]
    """Run only the cases that have one of these as a tag or as their id."""
    world: Callable[[], Any] | None
    """Makes each trial's state. Tools get it as `Context.deps`, and `state` is compared with it."""
    live: Sequence[str]
    """Tools with an effect that really run. All others are stood in for."""
    judge: str | Model | None
    judge_targets: bool
    """Let the judge compare each answer with its `target`, which then need not be word for word."""
    customer: str | Model | None
    progress: str | os.PathLike[str] | None
    """A folder that keeps the finished trials until the last one, so that a repeat resumes."""
    fresh: bool
    """Discard what that folder has kept."""
    on_trial: Callable[[int, int], object] | None
    """Gets how many trials are finished and how many there are: first before any has run."""


async def evaluate(agent: Agent, suite: Suite, **options: Unpack[Options]) -> Evaluation:
    """Run each case several times on fresh state. Of tools that act, only `live` ones run."""
    for key in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword {key!r}. {nearest(key, Options.__annotations__)}")
    cases, count = select(suite, options.get("tags", ())), options.get("trials", 4)
    if not 1 <= count * len(cases) <= MAX_TRIALS:
        raise ConfigError(f"an evaluation has between 1 and {MAX_TRIALS:,} trials in all")
    if options.get("judge_targets"):
        cases = [_with_judged_target(case) for case in cases]
    judge, customer = (
        models.model(each or agent.llm) for each in (options.get("judge"), options.get("customer"))
    )
    examiner = Examiner(
        agent,
        await catalogue(agent),
        options.get("live", ()),
        options.get("world"),
        judge,
        customer,
    )
    _check_names(examiner, cases)
    _check_arguments(examiner, cases)
    _check_gradable(cases)
    play = await _player(examiner, cases, options)
    tell = options.get("on_trial") or (lambda done, total: None)
    folder, fresh = options.get("progress"), options.get("fresh", False)
    with _kept(folder, examiner, cases, fresh) as (old, keep):
        done = {(t.task, t.trial): t for t in old if int(t.trial) <= count and not t.outage}

        async def run(job: tuple[Case, int]) -> None:
            trial = done[job[0].id, job[1]] = await play(*job)
            keep(trial)
            tell(len(done), count * len(cases))

        numbers, ready = range(1, count + 1), _with_checks(cases)
        jobs = [(case, n) for n in numbers for case in ready if (case.id, n) not in done]
        tell(len(done), count * len(cases))
        try:
            await each_of(jobs, run, agent.llm, options.get("concurrency"))
        finally:
            for each in {judge, customer} - {agent.llm}:
                await each.aclose()
    name = Path(suite).name if isinstance(suite, str | os.PathLike) else ""
    trials = [done[case.id, number] for case in cases for number in numbers]
    return Evaluation(trials, agent.name, agent.llm.name, name)


async def _player(
    examiner: Examiner, cases: Sequence[Case], options: Options
) -> Callable[[Case, int], Awaitable[Trial]]:
    """Trials go to the agent's workers, unless they act or need code that only this process has."""
    roles = options.get("judge"), options.get("customer")
    code = examiner.world or any(isinstance(each, Model) for each in roles)
    code = code or any(case.check or any(map(callable, case.results.values())) for case in cases)
    if code or examiner.live or not examiner.agent.workers_address:
        return examiner.trial
    sender = importlib.import_module("rienda.temporal.trials").Sender(examiner, *roles)
    await sender.check()
    return sender.trial  # type: ignore[no-any-return]


def evaluate_sync(agent: Agent, suite: Suite, **options: Unpack[Options]) -> Evaluation:
    return block_on(evaluate(agent, suite, **options))


def select(suite: Suite, tags: Sequence[str]) -> list[Case]:
    if isinstance(suite, str | os.PathLike):
        cases = load_suite(suite)
    else:
        listed = [suite] if isinstance(suite, Case) else suite
        cases = distinct((f"case {number}", case) for number, case in enumerate(listed, 1))
    tags = [identifier(tag) for tag in tags]
    known = dict.fromkeys(name for case in cases for name in (*case.tags, case.id))
    for tag in set(tags) - known.keys():
        raise ConfigError(f"no case has the tag or id {tag!r}. {nearest(tag, known)}")
    return [case for case in cases if not tags or set(tags) & {case.id, *case.tags}]


def _check_names(examiner: Examiner, cases: Sequence[Case]) -> None:
    """A mistyped name would forbid nothing, or fail every trial, so it is refused at once."""
    known = examiner.names | {tool.undo.name for tool in examiner.tools if tool.undo}
    users = {"live": examiner.live}
    for case in cases:
        approved = () if isinstance(case.approve, bool) else case.approve
        expected = set(case.tool) - {NO_TOOL, *RESERVED}
        expected.update(name for each in case.assertions for name in tools_named(each))
        users[f"case {case.id!r}"] = (*expected, *case.forbid, *approved, *case.results)
        if case.state and not examiner.world:
            raise ConfigError(f"case {case.id!r} expects a state, so give the evaluation a world")
    for user, names in users.items():
        for name in set(names) - known:
            raise ConfigError(
                f"{user} names no tool of the agent: {name!r}. {nearest(name, sorted(known))}"
            )


def _check_arguments(examiner: Examiner, cases: Sequence[Case]) -> None:
    """A mistyped argument that is expected to be null would pass, and any other would fail."""
    schemas = {tool.name: tool.spec.parameters for tool in examiner.tools}
    for case in cases:
        for tool, arguments in case.expected_calls:
            schema = schemas.get(tool, {})
            if "properties" not in schema or schema.get("additionalProperties"):
                continue
            for name in arguments.keys() - schema["properties"].keys():
                raise ConfigError(
                    f"case {case.id!r}: {tool} has no argument {name!r}. "
                    f"{nearest(name, schema['properties'])}"
                )


def _check_gradable(cases: Sequence[Case]) -> None:
    if bare := [case.id for case in cases if not case.gradable]:
        others = f" (nor have {len(bare) - 1:,} more)" if len(bare) > 1 else ""
        raise ConfigError(
            f"case {bare[0][:80]!r} has nothing to grade{others}, so any answer would pass. "
            "Put the right answer under `target`, or give it `contains`, `tool`, `judge` or `check`"
        )


def _with_judged_target(case: Case) -> Case:
    if not case.target:
        return case
    judged = Assertion("factuality", "\nOr with this one: ".join(case.target))
    return dataclasses.replace(case, target=(), assertions=(*case.assertions, judged))


def function_at(reference: str) -> Callable[..., Any]:
    """The function that `file.py:name` or `package.module:name` names."""
    found: Callable[..., Any] = load_object(reference, Path.cwd())
    if not callable(found):
        raise ConfigError(f"{reference} is not a function")
    return found


def _with_checks(cases: Sequence[Case]) -> list[Case]:
    return [
        dataclasses.replace(case, check=function_at(case.check))
        if isinstance(case.check, str)
        else case
        for case in cases
    ]


def _digest(examiner: Examiner, cases: Sequence[Case]) -> str:
    """Changes with whatever can be seen to make earlier trials incomparable."""
    source = re.match(r".*?\.(py|toml)(?=:| |$)", examiner.agent.source)
    code = Path(source[0]).read_bytes() if source and Path(source[0]).is_file() else b""
    return digest(examiner.version, code, cases)


@contextlib.contextmanager
def _kept(
    folder: str | os.PathLike[str] | None, examiner: Examiner, cases: Sequence[Case], fresh: bool
) -> Iterator[tuple[list[Trial], Callable[[Trial], None]]]:
    """The trials of an interrupted run of this evaluation, and a function that keeps another."""
    if folder is None:
        yield [], lambda trial: None
        return
    import filelock

    Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    path = Path(folder) / f"{_digest(examiner, cases)}.jsonl"
    lock = filelock.FileLock(path.with_suffix(".lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise Conflict("the same evaluation is running in another process") from None
    try:
        with path.open("w+b" if fresh else "a+b", buffering=0) as file:
            old = []
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(msgspec.DecodeError):  # A crash cut the line short.
                    old.append(msgspec.json.decode(line, type=Trial))

            def keep(trial: Trial) -> None:
                file.write(b"\n" + msgspec.json.encode(trial))

            yield old, keep
        path.unlink()
    finally:
        lock.release()
