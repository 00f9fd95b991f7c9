"""The gate: whether a validated call runs, waits for a person, or is refused.

In order: the user's rules, hard caps, autonomy, trust. The strictest verdict wins.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from rienda.core import caps
from rienda.core.calls import CallState
from rienda.core.events import Charge, Verdict
from rienda.core.messages import Json
from rienda.core.plan import Match
from rienda.core.policy import Effect, Policy
from rienda.core.state import State

MAX_REFUSALS = 3


@dataclass(frozen=True)
class Deny:
    """A rule's verdict that the call must not run."""

    reason: str


@dataclass(frozen=True)
class Ask:
    """A rule's verdict that a person must approve the call."""

    reason: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A validated call, as a rule sees it."""

    tool: str
    arguments: Mapping[str, Any]
    effect: Effect


Rule = Callable[[ToolCall, Any], Deny | Ask | bool | None]
"""A function of the call and the run. None or True means no objection; False denies."""


@dataclass(frozen=True, slots=True)
class Authority:
    """One agent's say over a call. A sub-agent's calls answer to each agent above it too."""

    agent: str
    policy: Policy | None
    rules: Sequence[Rule] = ()
    run: Any = None


@dataclass(slots=True)
class Case:
    """All that the gate weighs besides the run's state."""

    call: CallState
    proposal: ToolCall
    arguments: Json
    fingerprint: str
    authorities: Sequence[Authority]
    match: Match
    spent: Callable[[Charge], Decimal]


@dataclass(slots=True)
class Ruling:
    verdict: Verdict
    reason: str
    charges: tuple[Charge, ...] = ()
    by: str = ""
    repeat: bool = False


class _Refusal(Exception):
    def __init__(self, reason: str, *charges: Charge) -> None:
        super().__init__(reason)
        self.charges = charges


def fingerprint(tool: str, arguments: Json) -> str:
    """Equal for equal calls, whatever the order of keys or the spelling of a whole number."""
    text = msgspec.json.encode([tool, _whole(arguments)], order="sorted")
    return hashlib.sha256(text).hexdigest()[:32]


def _whole(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_whole(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def judge(case: Case, state: State) -> Ruling:
    policies = [(each.agent, each.policy) for each in case.authorities if each.policy]
    try:
        _check_refusals(case, state)
        asks = [*_rules(case, policies)]
        charges, repeats = _caps(case, state, policies, asks)
    except _Refusal as refusal:
        return Ruling("deny", str(refusal), refusal.charges)
    if any(policy.level == "suggest" for _, policy in policies):
        return Ruling("suggest", "it is declared autonomy='suggest'")
    asks += (_why(policy) for _, policy in policies if policy.level == "approve")
    if case.proposal.effect != "read" and not case.match.granted:
        if state.under_plan and not case.match.step and case.call.origin != "undo":
            asks.append("it is not in the accepted plan")
        if state.history.untrusted and not all(policy.trust_exempt for _, policy in policies):
            asks.append(
                f"the agent has read untrusted text ({state.history.untrusted}), which may have "
                "steered this call, and no accepted plan grants it"
            )
    if repeats or (asks and not case.match.approved_by):
        return Ruling(
            "ask", "; ".join(dict.fromkeys(repeats + asks)), charges, repeat=bool(repeats)
        )
    if case.match.granted and (asks or case.proposal.effect != "read"):
        reason = f"step {case.match.step} of the accepted plan grants it"
        return Ruling("allow", reason, charges, case.match.approved_by)
    return Ruling("allow", _why(policies[0][1]), charges)


def _why(policy: Policy) -> str:
    if policy.level == "limit" and policy.cap:
        return f"it is within Cap.ask_above={policy.cap.ask_above}"
    if policy.why and policy.level == "approve":
        return policy.why
    if policy.autonomy:
        return f"it is declared autonomy={policy.autonomy!r}"
    if policy.effect:
        return f"it is declared effect={policy.effect!r}"
    return "it declares no effect, so it counts as irreversible"


def _check_refusals(case: Case, state: State) -> None:
    if case.call.edit:
        return
    if case.fingerprint in state.refused:
        raise _Refusal(state.refused[case.fingerprint])
    if state.refusals.get(case.proposal.tool, 0) >= MAX_REFUSALS:
        raise _Refusal(f"{MAX_REFUSALS} calls of this tool have been refused in this run")


def _rules(case: Case, policies: list[tuple[str, Policy]]) -> Iterator[str]:
    for _, policy in policies:
        for name, allowed in policy.allow.items():
            value = case.arguments.get(name)
            for each in value if isinstance(value, list) else [value]:
                if each is not None and not any(_matches(one, each) for one in allowed):
                    raise _Refusal(f"{name}={each!r} is not in the tool's allow-list")
    for authority in case.authorities:
        for rule in authority.rules:
            name = getattr(rule, "__name__", type(rule).__name__)
            try:
                said = rule(case.proposal, authority.run)
            except Exception as error:
                raise _Refusal(f"the rule {name} raised {error!r}, which denies") from error
            if isinstance(said, Ask):
                yield f"{said.reason} (rule {name})"
            elif isinstance(said, Deny):
                raise _Refusal(f"{said.reason} (rule {name})")
            elif said is not None and said is not True:
                raise _Refusal(f"the rule {name} returned {said!r}, which denies")


def _matches(allowed: object, value: object) -> bool:
    """`*` never crosses a separator, so that `*@a.com` cannot let `x@b.com,y@a.com` through."""
    if not isinstance(allowed, str) or not isinstance(value, str):
        return allowed == value or str(allowed) == value
    pattern = r"[\w.+-]*".join(map(re.escape, allowed.split("*")))
    return allowed == value or (".." not in value and bool(re.fullmatch(pattern, value, re.ASCII)))


def _caps(
    case: Case, state: State, policies: list[tuple[str, Policy]], asks: list[str]
) -> tuple[tuple[Charge, ...], list[str]]:
    """The reservations that the call needs, and the reasons to ask that no plan can lift."""
    wanted: list[Charge] = []
    for agent, policy in policies:
        if cap := policy.cap:
            values, owner = case.proposal.arguments, f"{agent}/{case.proposal.tool}"
            try:
                amount = caps.amount_of(cap, values, values)
                wanted += caps.charges_of(cap, amount, values, owner, state.purse)
            except Exception as error:
                raise _Refusal(f"its cap cannot be applied: {error}") from error
            if cap.amount and policy.level == "limit" and amount > Decimal(cap.ask_above or 0):
                asks.append(f"{amount} is above Cap.ask_above={cap.ask_above}")
    if case.proposal.effect == "irreversible":
        wanted.append(Charge(f"once/{state.purse}/{case.fingerprint}", caps.ONE, "once", caps.ONE))
    repeats = []
    if case.fingerprint in state.history.standing:
        repeats.append("it would repeat an earlier call whose effect may still stand")
    charges: dict[str, Charge] = {}
    for charge in sorted(wanted, key=lambda each: each.limit or 0, reverse=True):
        charge = replace(charge, before=case.spent(charge))
        if charge.kind in ("day", "run"):
            if not caps.fits(charge, charge.before):
                raise _Refusal(
                    f"{charge.amount} more would pass Cap.per_{charge.kind}={charge.limit}, "
                    f"of which {charge.before} is used",
                    charge,
                )
        elif not caps.fits(charge, charge.before + _earmarked(state, case.call, charge.account)):
            if charge.kind == "once":
                repeats.append("it would repeat an identical irreversible call in this run")
            else:
                asks.append(f"the run has made the {charge.limit} calls that Cap.ask_above allows")
            charge = replace(charge, limit=None)
        charges[charge.account] = charge
    return tuple(charges.values()), repeats


def _earmarked(state: State, call: CallState, account: str) -> int:
    """How many other calls of this turn are about to charge the account."""
    return sum(
        any(charge.account == account for charge in other.verdict.charges)
        for other in state.turn
        if other is not call and other.phase in ("ready", "asking") and other.started_at is None
    )
