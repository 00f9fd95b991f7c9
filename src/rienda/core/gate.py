"""The gate: whether a call runs, waits for a person, or is refused. Every verdict is made here.

A call is judged when it is proposed or edited, and again as it starts. The checks are the user's
rules, the caps, repeats, autonomy and trust, and the strictest of them wins.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rienda.core import caps, prompts, repeats, rules
from rienda.core.arguments import listed_faults
from rienda.core.calls import CallState
from rienda.core.case import Case, Denial, Objection
from rienda.core.events import CallLost, CallStarted, Charge, Judged
from rienda.core.messages import Json
from rienda.core.plan import NO_MATCH, PROPOSE_PLAN, Match
from rienda.core.policy import Policy
from rienda.core.secrets import redacted, secret_texts
from rienda.core.subject import Subject, secret_names, secrets_in_plan
from rienda.core.validation import Validated, validated, values_for
from rienda.errors import InvalidArguments, nearest
from rienda.text import storable

MAX_REFUSALS = 3
_MAX_TIMES_ASKED = 3
_AS_IT_WAS = ", so the call stands as it was: "
Values = dict[str, Any]


class Judgement(Struct, frozen=True):
    event: Judged
    values: Values | None = None
    """For a call that may run, what its tool is to get."""


class Clearance(NamedTuple):
    """The call may start: with this event, and these values for its tool."""

    event: CallStarted
    values: Values


class _Findings(Struct):
    objections: list[Objection]
    charges: tuple[Charge, ...]
    effects_seen: int


def judge(case: Case) -> Judgement:
    """The verdict on a call that has been proposed or edited."""
    call, tool = case.call, case.tool
    try:
        if case.request.fault:
            raise case.request.fault
        if tool is None:
            hint = nearest(case.request.tool, case.catalogue)
            raise InvalidArguments(f"there is no tool {case.request.tool[:100]!r}. {hint}"[:-1])
        subject = Subject.of(case, tool, validated(tool, case.request.given))
    except InvalidArguments as error:
        return Judgement(_invalid(case, error))
    match = _place_in_plan(subject)
    try:
        if not call.edit:
            _check_refusals(subject)
            _check_steer(subject)
        elif call.phase == "new":
            _check_expiry(subject)
        found = _findings(subject, match, alongside=None)
    except Denial as denial:
        return Judgement(_denied(_described(subject, match), denial))
    if call.edit and call.phase == "new":
        event = _after_edit(subject, match, found)
    else:
        event = _verdict(subject, match, found, _beyond_plan(found.objections, match))
    if event.verdict != "allow":
        return Judgement(event)
    values: Values | None = subject.valid.values
    if _runs_user_code(case):  # It may have changed them.
        values = values_for(tool, case.request.given, subject.valid.arguments)
    return Judgement(event, values)


def check_start(
    case: Case, kept: Values | None, alongside: Sequence[Charge] = ()
) -> Clearance | Judged | CallLost:
    """Judge a call again as it starts, or as it is tried again, by today's declarations.

    `kept` are the values from its verdict, if this process has them. `alongside` are the charges of
    calls that start with it.
    """
    call, tool, judged = case.call, case.tool, case.call.verdict
    if tool is None or tool.definition != judged.definition:
        return _changed(case)
    arguments, given = judged.arguments or {}, case.request.given
    values = values_for(tool, given, arguments) if kept is None else kept
    for_checks = values_for(tool, given, arguments) if _runs_user_code(case) else values
    if values is None or for_checks is None:
        return _changed(case)
    valid = Validated(for_checks, arguments, tool.name, arguments, judged.fingerprint or None)
    subject = Subject.of(case, tool, valid)
    if call.started_at is not None:
        return _check_retry(subject) or Clearance(CallStarted(judged.call), values)
    if subject.effect != judged.effect:  # An agent above it now declares the tool graver.
        return judge(case).event
    match = _place_in_plan(subject)
    try:
        _check_expiry(subject)
        if not call.approved:
            _check_steer(subject)
        found = _findings(subject, match, alongside)
    except Denial as denial:
        return _denied(judged, denial)
    # Of an identical call that has not started, the later of the two is the one that asks.
    standing = [each for each in found.objections if each.ground != "repeat"]
    if call.approved:
        standing = [
            each for each in standing if _is_news(each, judged) or _has_new_words(each, call)
        ]
    else:
        standing = _beyond_plan(standing, match)
    event = _verdict(subject, match, found, standing)
    if event.verdict != "allow":
        return event
    same = _reservations(found.charges) == _reservations(judged.charges)
    return Clearance(CallStarted(judged.call, None if same else found.charges), values)


def _findings(subject: Subject, match: Match, alongside: Sequence[Charge] | None) -> _Findings:
    """Every reason to ask, whether or not something answers it. May raise `Denial`."""
    rules.check_allow_lists(subject)
    objections = [*rules.objections(subject)]
    charges, by_caps = caps.check(subject, alongside)
    effects_seen, by_repeats = repeats.check(subject, starting=alongside is not None)
    objections = [*by_repeats, *objections, *by_caps]
    for _, policy in subject.policies:
        if policy.level == "approve":
            objections.append(Objection("autonomy", _why(policy)))
    call, gate = subject.case.call, subject.case.state.gate
    if subject.effect != "read" and not match.granted:
        if gate.under_plan and not match.step and call.origin != "undo":
            objections.append(Objection("plan", "it is not in the accepted plan"))
        if call.after_untrusted and not all(each.trust_exempt for _, each in subject.policies):
            reason = (
                f"the agent has read untrusted text ({call.after_untrusted}), which may have "
                "steered this call, and no accepted plan grants it"
            )
            objections.append(Objection("trust", reason))
    return _Findings(objections, charges, effects_seen)


def _beyond_plan(objections: list[Objection], match: Match) -> list[Objection]:
    """A person who accepted the step has approved it, but has heard of no repeat and no rule."""
    if not match.approved_by:
        return objections
    return [each for each in objections if each.ground in repeats.GROUNDS or each.is_rule]


def _is_news(objection: Objection, approved: Judged) -> bool:
    """Whether the person who approved the call must hear this too: a new rule, or a new repeat."""
    if objection.ground == "overtaken":
        return True
    serious = objection.is_rule or objection.ground in ("repeat in run", "cut off")
    return serious and objection.ground not in approved.grounds


def _has_new_words(objection: Objection, call: CallState) -> bool:
    """One rule may ask for many reasons. One whose words never repeat must not ask for ever."""
    said, heard = (re.sub(r"\d+", "0", text) for text in (objection.reason, call.verdict.reason))
    return objection.is_rule and said not in heard and call.times_asked < _MAX_TIMES_ASKED


def _verdict(subject: Subject, match: Match, found: _Findings, standing: list[Objection]) -> Judged:
    """`standing` are the objections that nobody has answered."""
    suggests = "suggest" in [policy.level for _, policy in subject.policies]
    plain_read = subject.effect == "read" and not (suggests or found.objections)
    event = _described(subject, match, with_fingerprint=not plain_read)
    if suggests:
        reason = "it is declared autonomy='suggest'"
        return replace(event, verdict="suggest", reason=reason, grounds=("autonomy",))
    if found.objections or found.charges or found.effects_seen:
        grounds = _unique(each.ground for each in found.objections)
        event = replace(
            event, charges=found.charges, grounds=grounds, effects_seen=found.effects_seen
        )
    if standing:
        return replace(event, verdict="ask", reason=_worded(found.objections))
    if match.granted and (found.objections or subject.effect != "read"):
        reason = f"step {match.step} of the accepted plan grants it"
        return replace(event, reason=reason, by=match.approved_by)
    return event


def _after_edit(subject: Subject, match: Match, found: _Findings) -> Judged:
    """An edit is an approval, of all but a repeat, a new rule or a change that nobody made."""
    seen, edited = subject.case.call.verdict, subject.case.request.given
    shown, now = seen.arguments or {}, subject.valid.arguments
    kept = [name for name, value in shown.items() if edited.get(name) == value]
    unasked = ""
    if subject.tool.definition != seen.definition:
        unasked = "the tool has changed since the call was edited"
    elif changed := [name for name in kept if now.get(name) != shown[name]]:
        unasked = f"validating the edited call also changed {', '.join(changed)}"
    if unasked:
        found.objections.insert(0, Objection("changed", unasked))
    grounds = {"changed", "repeat", "repeat in run"}
    if subject.valid.fingerprint == seen.fingerprint:  # A plain approval covers what was shown.
        grounds, found.effects_seen = {"changed"}, seen.effects_seen
        if subject.effect == "write" and "repeat" not in seen.grounds:
            grounds.add("repeat")  # A write's twin is listed only once its outcome is unknown.
    standing = [each for each in found.objections if each.ground in grounds or _is_news(each, seen)]
    event = _verdict(subject, match, found, standing)
    if event.verdict == "allow" and seen.expires_in:  # The deadline that was shown still holds.
        event = replace(event, expires_in=seen.expires_in)
    if event.verdict == "allow" and found.objections:
        return replace(event, reason=_worded(found.objections), by="")
    return event


def _worded(objections: list[Objection]) -> str:
    return "; ".join(_unique(each.reason for each in objections))


def _unique(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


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


def _described(subject: Subject, match: Match, with_fingerprint: bool = True) -> Judged:
    """The event for a call against which nothing speaks. Nothing looks for a plain read's twin."""
    tool, call, texts = subject.tool, subject.case.call, subject.secret_texts
    if subject.secret and subject.case.request.given:  # A short secret is hidden with the whole.
        texts = (call.call.arguments, *texts)
    return Judged(
        call=call.call.id,
        tool=tool.name,
        verdict="allow",
        reason=_why(tool.policy),
        arguments=subject.valid.arguments,
        effect=subject.effect,
        definition=tool.definition,
        fingerprint=subject.valid.fingerprint if with_fingerprint else "",
        idempotent=tool.policy.idempotent,
        repeatable=tool.policy.repeatable and subject.repeatable,
        delegate=tool.hands_over,
        step=match.step,
        granted=match.granted,
        source=match.granted and tool.policy.trusted_output,
        expires_in=subject.expires_in,
        secret=subject.secret,
        secret_texts=texts,
    )


def _denied(event: Judged, denial: Denial) -> Judged:
    return replace(
        event,
        verdict="deny",
        reason=denial.reason,
        grounds=(denial.ground,),
        told=denial.told,
        charges=denial.charges,
        by="",
    )


def _invalid(case: Case, error: InvalidArguments) -> Judged:
    call, secret = case.call, secret_names(case)
    texts = [*secret_texts(case.request.given, secret)]
    if secret and (case.tool or case.request.given.keys() & secret or case.request.fault):
        texts += [call.call.arguments] if len(call.call.arguments) > 2 else []
    if case.request.tool == PROPOSE_PLAN:
        texts += secrets_in_plan(case.request.given, case.catalogue)
    hidden = {*texts, *(case.state.gate.secrets if error.from_user_code else ())}
    # A message may quote a value, and is masked before it is cut short.
    why = (
        listed_faults(redacted(error.faults, hidden))
        if error.faults
        else redacted(str(error), hidden)
    )
    why = storable(why)
    if call.edit and call.judged:
        # The next approval answers the call's objections, so they are shown again.
        objections = call.judged.reason.rpartition(_AS_IT_WAS)[2]
        why = f"the edit by {call.edit.by} is not valid ({why}){_AS_IT_WAS}{objections}"
        event = replace(call.judged, verdict="ask", reason=why, by="")
    else:
        name = storable(case.request.tool[:100])
        event = Judged(call.call.id, name, "invalid", why, grounds=("invalid",), secret=secret)
    return replace(event, untrusted=error.from_user_code, secret_texts=tuple(texts))


def _changed(case: Case) -> Judged | CallLost:
    """The tool, or what its arguments validate to, is no longer what the gate saw."""
    if case.call.started_at is not None:
        reason = "the tool changed while the call was unfinished"
        return CallLost(case.call.call.id, reason, retry=False)
    again = judge(case).event
    if again.verdict == "ask":
        return replace(again, reason=f"the tool has changed since the last verdict; {again.reason}")
    if again.verdict == "allow" and again.definition == case.call.verdict.definition:
        return _denied(
            again, Denial("changed", "its arguments no longer validate to what the gate saw")
        )
    return again


def _check_retry(subject: Subject) -> CallLost | None:
    """An attempt that may be the one to take effect needs the same leave as the first."""
    if subject.tool.hands_over:  # Each of the sub-agent's own calls is checked.
        return None
    try:
        if subject.case.call.losses:
            _check_expiry(subject)
            if subject.effect != "read" and not subject.tool.policy.idempotent:
                raise Denial("changed", "it is no longer declared idempotent")
        rules.check_allow_lists(subject)
        for _ in rules.objections(subject):
            pass
    except Denial as denial:
        reason = f"it had begun, and may not be tried again: {denial.told or denial.reason}"
        return CallLost(subject.case.call.call.id, reason, retry=False)
    return None


def _check_refusals(subject: Subject) -> None:
    gate = subject.case.state.gate
    for refused in (gate.refused, subject.case.refused_elsewhere):
        if refused and (refusal := refused.get(subject.valid.fingerprint)):
            raise Denial("refused", subject.without_secrets(refusal))
    if gate.refusals.get(subject.tool.name, 0) >= MAX_REFUSALS:
        raise Denial("refused", f"{MAX_REFUSALS} calls of this tool have been refused in this run")


def _check_steer(subject: Subject) -> None:
    """The user may have just said not to, so no effect runs on a model's or a plan's word alone."""
    case = subject.case
    acts = subject.effect != "read" or subject.tool.hands_over
    if acts and case.call.origin != "undo":
        if case.state.gate.steered_above:
            raise Denial("steer", prompts.STEERED_ABOVE)
        if case.state.history.unread_steers:
            raise Denial("steer", prompts.STEERED)


def _check_expiry(subject: Subject) -> None:
    call = subject.case.call
    if call.approved and call.asked_at is not None:
        for seconds in (call.verdict.expires_in, subject.expires_in):
            if _expired(subject, call.asked_at, seconds):
                raise Denial("expiry", "its approval expired before it could start")


def _expired(subject: Subject, since: float, seconds: float | None) -> bool:
    """A clock that has gone back proves nothing fresh."""
    return seconds is not None and abs(subject.case.now - since) > seconds


def _place_in_plan(subject: Subject) -> Match:
    call, tool, plan = subject.case.call, subject.tool, subject.case.state.gate.plan
    if plan is None or call.undoing:
        return NO_MATCH

    def identify(arguments: Json) -> str | None:
        try:
            return validated(tool, arguments).fingerprint
        except InvalidArguments:
            return None

    if call.phase == "ready" and call.verdict.definition == tool.definition:
        match = Match(call.verdict.step, call.verdict.granted, call.verdict.by)
        if match.step and not any(call.call.id in each.calls for each in plan.progress):
            match = NO_MATCH  # Its plan has since been replaced.
    else:
        match = plan.match(tool.name, tool.definition, subject.case.request.given, identify)
    if match.approved_by and _expired(subject, plan.accepted_at, subject.expires_in):
        return Match(match.step, match.granted)
    return match


def _runs_user_code(case: Case) -> bool:
    for each in case.authorities:
        cap = each.policy and each.policy.cap
        if each.rules or (cap and (callable(cap.amount) or callable(cap.key))):
            return True
    return False


def _reservations(charges: tuple[Charge, ...]) -> list[tuple[object, ...]]:
    return [(each.account, each.amount, each.limit) for each in charges]
