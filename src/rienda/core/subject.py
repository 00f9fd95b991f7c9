"""A valid call, with the declarations of every agent that has a say in it."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from rienda.core.case import Case
from rienda.core.plan import PROPOSE_PLAN
from rienda.core.policy import Effect, Policy, gravest
from rienda.core.secrets import argument_of, redacted, secret_texts
from rienda.core.validation import GatedTool, Validated


def secret_names(case: Case) -> tuple[str, ...]:
    """The call's secret arguments. Those of a misspelt tool may be any tool's."""
    holders = case.authorities if case.tool else case.catalogue.values()
    names = [name for each in holders if each.policy for name in each.policy.secret]
    if case.call.undoing:
        names += case.call.undoing.secret or ()
    return tuple(dict.fromkeys(names)) if names else ()


def secrets_in_plan(plan: object, tools: Mapping[str, GatedTool]) -> tuple[str, ...]:
    """The secret values in a plan's JSON, as a model wrote it. The plan need not be usable."""
    steps = plan.get("steps") if isinstance(plan, dict) else None
    texts: list[str] = []
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict) and isinstance(arguments := step.get("arguments"), dict):
            tool = tools.get(str(step.get("tool")))
            for each in [tool] if tool else tools.values():
                texts += secret_texts(arguments, each.policy.secret)
    return tuple(dict.fromkeys(texts))


class Subject(Struct):
    """What each of the gate's checks looks at. The strictest declaration counts."""

    case: Case
    tool: GatedTool
    valid: Validated
    policies: list[tuple[str, Policy]]
    """Each with its agent's name, the tool's own first."""
    effect: Effect
    secret: tuple[str, ...]
    secret_texts: tuple[str, ...]
    expires_in: float | None

    @classmethod
    def of(cls, case: Case, tool: GatedTool, valid: Validated) -> Subject:
        policies = [(each.agent, each.policy) for each in case.authorities if each.policy]
        effect = tool.policy.effect or "irreversible"
        if len(policies) > 1 and not tool.hands_over:
            effect = gravest([policy.effect or "irreversible" for _, policy in policies])
        secret = secret_names(case)
        texts: tuple[str, ...] = ()
        if secret:
            given = secret_texts(case.request.given, secret)
            texts = tuple(dict.fromkeys((*given, *secret_texts(valid.arguments, secret))))
        elif tool.name == PROPOSE_PLAN:
            texts = secrets_in_plan(case.request.given, case.catalogue)
        limits = [policy.expires_in for _, policy in policies if policy.expires_in]
        return cls(
            case, tool, valid, policies, effect, secret, texts, min(limits) if limits else None
        )

    @property
    def repeatable(self) -> bool:
        return all(policy.repeatable for _, policy in self.policies)

    @property
    def values(self) -> dict[str, Any]:
        """What the tool will act on, with the defaults that it fills in for itself."""
        return self.tool.defaults | self.valid.values

    @property
    def arguments_with_secrets(self) -> set[str]:
        return {argument_of(name, self.tool.argument_names) for name in self.secret}

    def is_as_given(self, name: str) -> bool:
        """If not, a user's validator may have put an outsider's words in the argument."""
        return self.case.request.given.get(name) == self.valid.arguments.get(name)

    def without_secrets(self, text: str) -> str:
        """For text that a user's code wrote as it failed, which may quote anything."""
        return redacted(text, {*self.secret_texts, *self.case.state.gate.secrets})
