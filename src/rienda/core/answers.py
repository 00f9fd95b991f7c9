"""Whether a model's answer ends the run, or goes back to be repaired."""

from collections.abc import Callable
from typing import Any

import msgspec

from rienda.core import events as e
from rienda.core import prompts
from rienda.core.answer_text import answer_as_json
from rienda.core.arguments import MAX_DEPTH, decode_json, too_deep
from rienda.core.messages import Json
from rienda.core.policy import Limits
from rienda.core.slips import resolved
from rienda.core.state import State
from rienda.errors import InvalidArguments
from rienda.text import storable


def accepted_json(text: str, schema: Json, validate: Callable[[str], Any]) -> str:
    """The JSON that a typed answer means. Raises `InvalidArguments` if that does not fit."""
    answer = answer_as_json(text, schema)
    try:
        value = decode_json(answer)
    except (ValueError, RecursionError) as error:
        raise InvalidArguments(str(error)) from None
    if too_deep(value):
        raise InvalidArguments(f"it is nested more than {MAX_DEPTH} levels deep")
    validate(answer)
    shape = resolved(schema, schema)
    fields = () if shape.get("additionalProperties") else shape.get("properties", ())
    if fields and value and isinstance(value, dict) and value.keys().isdisjoint(fields):
        raise InvalidArguments("it has none of the fields, so only their defaults would be left")
    return answer


def check_answer(
    state: State, limits: Limits, validate: Callable[[str], Any]
) -> e.RunEnded | e.Noted:
    """`validate` raises `InvalidArguments` for JSON that does not fit the run's output type."""
    answer, reason = state.answer or "", ""
    if (schema := state.started.output_schema) is not None:
        try:
            answer = accepted_json(answer, schema, validate)
        except InvalidArguments as error:
            faults = storable(str(error))
            untrusted = error.from_user_code
            if state.errors + 1 >= limits.errors:
                # A parent's model reads this reason, with nothing to mark it.
                faults = (
                    "its own check refuses it" if untrusted and state.started.parent else faults
                )
                reason = f"the answer never fitted the output type (Limits.errors): {faults}"
                return e.RunEnded("stopped", reason)
            text = prompts.REPAIR.format(
                faults=prompts.delimited(faults) if untrusted else faults,
                schema=msgspec.json.encode(schema).decode(),
            )
            return e.Noted("repair", text, untrusted)
    if state.gate.plan and (still_open := state.gate.plan.open_steps):
        reason = f"it answered with steps still open: {', '.join(map(str, still_open))}"
    return e.RunEnded("done", reason, answer)
