"""The gate's checks of allow-lists and of the user's own rules."""

import contextlib
import re
from collections.abc import Iterator
from decimal import Decimal
from types import MappingProxyType
from typing import Any

from rienda.core.case import Ask, Denial, Deny, Objection, Rule, ToolCall
from rienda.core.secrets import MASK, masked, redacted
from rienda.core.subject import Subject
from rienda.errors import described
from rienda.text import storable


def check_allow_lists(subject: Subject) -> None:
    for _, policy in subject.policies:
        for name, allowed in policy.allow.items():
            value = subject.valid.arguments.get(name, subject.tool.defaults.get(name))
            for each in value if isinstance(value, list) else [value]:
                if each is not None and not any(_matches(one, each) for one in allowed):
                    shown = MASK if name in subject.arguments_with_secrets else repr(each)
                    fault = "is not in the tool's allow-list"
                    told = "" if subject.is_as_given(name) else f"{name} {fault}"
                    raise Denial("allow", f"{name}={shown} {fault}", told=told)


def _matches(allowed: object, value: object) -> bool:
    """`*` never crosses a separator, so that `*@a.com` cannot let `x@b.com,y@a.com` through."""
    if not isinstance(allowed, str) or not isinstance(value, str):
        return allowed == value or str(allowed) == value or _same_number(allowed, value)
    pattern = r"[\w.+-]*".join(map(re.escape, allowed.split("*")))
    return allowed == value or (".." not in value and bool(re.fullmatch(pattern, value, re.ASCII)))


def _same_number(allowed: object, value: object) -> bool:
    """A `Decimal` argument is stored as text, in one spelling: 5.0 as "5"."""
    if isinstance(allowed, bool) or not isinstance(allowed, int | float | Decimal):
        return False
    return f"{Decimal(str(allowed)).normalize():f}" == str(value)


def objections(subject: Subject) -> Iterator[Objection]:
    """What the rules ask a person about. A rule that denies or fails raises `Denial`."""
    uses: dict[str, int] = {}
    for authority in subject.case.authorities:
        for rule in authority.rules:
            name = getattr(rule, "__name__", type(rule).__name__)
            uses[name] = uses.get(name, 0) + 1  # All lambdas share a name.
            try:
                said = rule(_as_seen(subject, subject.values), authority.run)
            except Exception as error:
                raise _failed(subject, name, f"raised {described(error)}") from error
            if said is None or said is True:
                continue
            if not isinstance(said, Ask | Deny):
                raise _failed(subject, name, f"returned {storable(repr(said))}", said is False)
            reason = f"{_reason(subject, rule, authority.run, said)} (rule {name})"
            if isinstance(said, Deny):
                raise Denial("rule", reason)
            yield Objection(f"rule {name} {uses[name]}", reason)


def _as_seen(subject: Subject, values: dict[str, Any]) -> ToolCall:
    return ToolCall(subject.tool.name, MappingProxyType(values), subject.effect)


def _failed(subject: Subject, rule: str, how: str, may_tell: bool = False) -> Denial:
    """What went wrong in a rule may quote an outsider, so only people are shown it."""
    reason = f"the rule {rule} {subject.without_secrets(how)[:500]}, which denies"
    return Denial("rule", reason, told="" if may_tell else f"the rule {rule} failed, which denies")


def _reason(subject: Subject, rule: Rule, run: Any, said: Ask | Deny) -> str:
    """The rule's words, less any secret of this call that it put in them.

    A model could choose a secret that merely equals some of the words, in order to hide them. The
    rule then says the same of a call without the secret.
    """
    text = storable(str(said.reason))
    hidden = redacted(text, subject.secret_texts)
    if hidden != text:
        with contextlib.suppress(Exception):
            if rule(_as_seen(subject, masked(subject.values, subject.secret)), run) == said:
                return text
    return hidden
