"""Which words make a model call its tools: the chance of a call under each variant of them."""

import itertools
import re
import statistics
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict, Unpack

from msgspec import Struct
from msgspec.structs import replace

from rienda.agent import Agent
from rienda.background import block_on
from rienda.core.messages import User
from rienda.core.policy import Limits
from rienda.errors import ConfigError, nearest
from rienda.evals.concurrency import each_of
from rienda.evals.stage import Stage
from rienda.models import Model, ModelError, Reply, Request

AS_WRITTEN = "as written"
_RULE = re.compile(
    r"(?:[-*•] +|\d+[.)] +)?\S.*?(?:(?<!\be\.g)(?<!\bi\.e)[.!?](?= +[^a-z\s])|\n(?! *[a-z])|\Z)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Variant:
    """A change of words: other instructions, a line added to them, or tools described anew."""

    name: str
    instructions: str | None = None
    append: str = ""
    describe: Mapping[str, str] = field(default_factory=dict)


class Effect(Struct, frozen=True):
    """What a rule adds to the chance of a call: on average, and in size whatever its sign."""

    rule: str
    mean: float
    size: float


class Probe(Struct, frozen=True):
    model: str
    method: Literal["logprobs", "sampled"]
    samples: int | None
    questions: list[str]
    chances: dict[str, list[float]]
    """By variant, one for each question."""
    ablation: list[Effect]
    """The rules of the instructions, strongest first."""


class Options(TypedDict, total=False):
    variants: Sequence[Variant]
    ablate: bool
    samples: int
    """Replies for each question and variant, if the model has no log-probabilities. Default: 20."""
    concurrency: int | None
    on_step: Callable[[int, int], object] | None


def ablations(instructions: str) -> dict[str, Variant]:
    """For each sentence or item of a list, the variant without it. Headings are not rules."""
    found = {}
    for match in _RULE.finditer(instructions):
        rule = " ".join(match[0].split())
        if not rule.startswith("#") and any(map(str.isalpha, rule)):
            rest = instructions[: match.start()] + instructions[match.end() :].lstrip(" ")
            found[rule] = Variant(f"without: {rule}", rest.strip())
    return found


class _Listener(Model):
    """Takes down the request that the loop would send to a model."""

    request: Request

    def __init__(self, model: Model) -> None:
        self.name, self.window, self.small = model.name, model.window, model.small

    async def reply(self, request: Request) -> Reply:
        self.request = request
        raise ModelError("request", "only listening")


async def _opening(agent: Agent, variant: Variant) -> Request:
    """The first request of a run, as that variant words it."""
    words = agent.instructions if variant.instructions is None else variant.instructions
    listener, words = _Listener(agent.llm), "\n".join(filter(None, (words, variant.append)))
    changes = {"model": listener, "instructions": words, "routes": (), "limits": Limits()}
    await Stage().agent(agent, **changes).run("?", plan="auto" if agent.plan == "auto" else False)
    tools = {spec.name: spec for spec in listener.request.tools}
    if not tools:
        raise ConfigError(f"the agent {agent.name} has no tools to call")
    for name, text in variant.describe.items():
        if name not in tools:
            raise ConfigError(f"the model is shown no tool {name!r}. {nearest(name, tools)}")
        tools[name] = replace(tools[name], description=text)
    return replace(listener.request, tools=[*tools.values()])


async def probe(agent: Agent, questions: Sequence[str], **options: Unpack[Options]) -> Probe:
    """The chance that the model opens its reply with a call. No tool is run."""
    model, samples = agent.llm, options.get("samples", 20)
    if isinstance(questions, str) or not questions or not all(map(str.strip, questions)):
        raise ConfigError("a probe needs a list of one or more questions")
    if samples < 1:
        raise ConfigError("samples must be at least 1")
    dropped = ablations(agent.instructions) if options.get("ablate") else {}
    if options.get("ablate") and not dropped:
        raise ConfigError("the agent has no instructions to ablate")
    variants = [Variant(AS_WRITTEN), *options.get("variants", ()), *dropped.values()]
    openings = {variant.name: await _opening(agent, variant) for variant in variants}
    if len(openings) < len(variants):
        raise ConfigError("two variants have the same name")
    asked = {
        name: [replace(opening, messages=[User(question)], memo={}) for question in questions]
        for name, opening in openings.items()
    }
    try:
        chances, sampled = await _means(model, asked, _read, 1, options), False
    except _NoLogprobs:
        chances, sampled = await _means(model, asked, _sample, samples, options), True
    effects = [_effect(rule, chances[AS_WRITTEN], chances[v.name]) for rule, v in dropped.items()]
    return Probe(
        model.name,
        "sampled" if sampled else "logprobs",
        samples if sampled else None,
        list(questions),
        chances,
        sorted(effects, key=lambda effect: -effect.size),
    )


class _NoLogprobs(Exception):
    """Then every cell is sampled, so that the columns can be compared."""


async def _read(model: Model, request: Request) -> float:
    if (chance := await model.call_probability(request)) is None:
        raise _NoLogprobs
    return chance


async def _sample(model: Model, request: Request) -> float:
    return bool((await model.reply(replace(request, memo={}))).calls)


async def _means(
    model: Model,
    asked: dict[str, list[Request]],
    measure: Callable[[Model, Request], Awaitable[float]],
    times: int,
    options: Options,
) -> dict[str, list[float]]:
    sums = {name: [0.0] * len(requests) for name, requests in asked.items()}
    # One variant's questions come together, so that its prefix stays in the model's cache.
    jobs = [(name, n) for name, row in sums.items() for n in range(len(row)) for _ in range(times)]
    finished = itertools.count(1)
    tell = options.get("on_step") or (lambda done, total: None)
    tell(0, len(jobs))

    async def one(job: tuple[str, int]) -> None:
        name, index = job
        value = await measure(model, asked[name][index])
        sums[name][index] += value
        tell(next(finished), len(jobs))

    await each_of(jobs, one, model, options.get("concurrency"))
    return {name: [total / times for total in row] for name, row in sums.items()}


def _effect(rule: str, with_it: list[float], without: list[float]) -> Effect:
    changes = [a - b for a, b in zip(with_it, without, strict=True)]
    return Effect(rule, statistics.fmean(changes), statistics.fmean(map(abs, changes)))


def probe_sync(agent: Agent, questions: Sequence[str], **options: Unpack[Options]) -> Probe:
    return block_on(probe(agent, questions, **options))
