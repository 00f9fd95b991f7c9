"""Plans, and what an accepted one grants."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from rienda.core.messages import Json, Value
from rienda.core.secrets import Safe

Mark = Literal["open", "done", "failed", "dropped"]
PROPOSE_PLAN = "propose_plan"
"""The built-in tool whose arguments are a plan."""


class Step(Value, frozen=True):
    """One step. It grants `times` calls of `tool` with exactly these arguments."""

    description: str
    tool: Safe[str | None] = None
    done_when: str = ""
    arguments: Json = msgspec.field(default_factory=dict)
    times: Safe[int] = 1


class Plan(Value, frozen=True):
    goal: str
    steps: Sequence[Step]
    questions: Sequence[str] = ()


def From(step: int, path: str = "") -> Json:
    """Binds an argument to an earlier step's result, or to a dotted path in it.

    Steps count from 1. In a path, `*` stands for any item of a list. Arguments bound to the same
    list, or to the same step's results, must come from the same item of it.
    """
    return {"$from": step, "path": path}


def is_bound(value: Any) -> bool:
    return isinstance(value, dict) and "$from" in value


Path = tuple[str, ...]


def _path(binding: Json) -> Path:
    """Where a binding points in `AcceptedPlan._results`."""
    path = binding.get("path", "")
    inside = ("json", *filter(None, path.split("."))) if path else ("text",)
    return (str(binding["$from"]), "*", *inside)


def _descend(value: Any, part: str) -> list[Any]:
    if isinstance(value, list):
        return [item for index, item in enumerate(value) if part in ("*", str(index))]
    return [value[part]] if isinstance(value, dict) and part in value else []


def _pick(value: Any, paths: dict[str, Path], fits: Callable[[Json], bool]) -> Json | None:
    """A fitting value for each name. Paths that start alike go through the same items."""
    picked = {name: value for name, path in paths.items() if not path}
    if picked and not fits(picked):
        return None
    for part in {path[0] for path in paths.values() if path}:
        rest = {name: path[1:] for name, path in paths.items() if path[:1] == (part,)}
        tries = (_pick(item, rest, fits) for item in _descend(value, part))
        if (found := next(filter(None, tries), None)) is None:
            return None
        picked |= found
    return picked


_decode = msgspec.json.Decoder(float_hook=str).decode  # Keeps every digit of an amount.


def _forms(text: str) -> Json:
    try:
        return {"text": text, "json": _decode(text)}
    except ValueError, RecursionError:
        return {"text": text}


@dataclass
class StepProgress:
    mark: Mark = "open"
    note: str = ""
    calls: list[str] = field(default_factory=list)
    results: list[tuple[str, bool]] = field(default_factory=list)
    """Each result's text, and whether both it and the call that brought it are trusted."""


@dataclass(frozen=True)
class Match:
    """A call's place in the plan."""

    step: int = 0
    granted: bool = False
    approved_by: str = ""


NO_MATCH = Match()
Fingerprint = Callable[[Json], str | None]
"""The identity of a call with those arguments, once validated, or None if they are invalid."""


class AcceptedPlan:
    """An accepted plan and how far it has got."""

    def __init__(
        self,
        plan: Plan,
        definitions: dict[str, str],
        spelled_out: Sequence[int],
        person: str,
        accepted_at: float,
    ) -> None:
        self.plan = plan
        self.definitions = definitions
        self.person = person
        """Who accepted it. Empty if code did."""
        self.accepted_at = accepted_at
        self.progress = [StepProgress() for _ in plan.steps]
        self.automatic = len(spelled_out) == len(plan.steps) and is_flow(plan)
        """The runtime makes the calls itself, for as long as they succeed."""

    @property
    def open_steps(self) -> list[int]:
        return [number for number, each in enumerate(self.progress, 1) if each.mark == "open"]

    def checklist(self) -> str:
        lines = []
        for number, (step, now) in enumerate(zip(self.plan.steps, self.progress, strict=True), 1):
            arguments = msgspec.json.encode(step.arguments).decode()
            call = f" {step.tool}{arguments}" if step.tool else ""
            goal = f" Done when: {step.done_when}" if step.done_when else ""
            lines.append(f"{number}. [{now.mark}] {step.description}{call}{goal}")
        return "\n".join(lines)

    def _results(self, bindings: Iterable[Json], trusted_only: bool) -> Json:
        """By step, each result of the steps that those bindings name, as text and as JSON."""
        return {
            str(step): [
                _forms(text)
                for text, trusted in self.progress[step - 1].results
                if trusted or not trusted_only
            ]
            for step in {binding["$from"] for binding in bindings}
        }

    def values(self, binding: Json, *, trusted_only: bool) -> list[Any]:
        """What a bound argument may be, given the results so far."""
        values = [self._results([binding], trusted_only)]
        for part in _path(binding):
            values = [item for value in values for item in _descend(value, part)]
        return values

    def match(self, tool: str, definition: str, arguments: Json, identify: Fingerprint) -> Match:
        """The step that grants the call or, failing that, one that the call agrees with."""
        mine, best = identify(arguments), NO_MATCH

        def fits(values: Json) -> bool:
            return mine is not None and identify(arguments | values) == mine

        for number, (step, now) in enumerate(zip(self.plan.steps, self.progress, strict=True), 1):
            if step.tool != tool or len(now.calls) >= step.times or now.mark == "dropped":
                continue
            fixed = {name: value for name, value in step.arguments.items() if not is_bound(value)}
            if not fits(fixed):
                continue
            bound = {name: value for name, value in step.arguments.items() if name not in fixed}
            paths = {name: _path(binding) for name, binding in bound.items()}
            picked = _pick(self._results(bound.values(), trusted_only=True), paths, fits)
            complete = picked is not None and identify(fixed | picked) == mine
            if complete and self.definitions.get(tool) == definition:
                return Match(number, True, "" if bound else self.person)
            best = best if best.step else Match(number)
        return best


def is_flow(plan: Plan) -> bool:
    """Whether each step is a single call, which leaves the runtime no choice to make."""
    bindings = [v for step in plan.steps for v in step.arguments.values() if is_bound(v)]
    once = all(step.tool and step.times == 1 for step in plan.steps)
    return once and not any("*" in binding.get("path", "") for binding in bindings)
