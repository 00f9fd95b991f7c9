"""Whether a model's answer ends the run, or goes back to be repaired."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from rienda.core import events as e
from rienda.core import prompts
from rienda.core.policy import Limits
from rienda.core.state import State
from rienda.errors import InvalidArguments
from rienda.text import storable

_FENCED = re.compile(r"\s*```\w*\s*(.*?)\s*```\s*", re.DOTALL)


def unfenced(text: str) -> str:
    return found[1] if (found := _FENCED.fullmatch(text)) else text


def check_answer(
    state: State, limits: Limits, validate: Callable[[str], Any]
) -> e.RunEnded | e.Noted:
    """`validate` raises `InvalidArguments` for JSON that does not fit the run's output type."""
    answer, reason = state.answer or "", ""
    if (schema := state.started.output_schema) is not None:
        answer = unfenced(answer)
        try:
            msgspec.json.decode(answer)
            validate(answer)
        except (InvalidArguments, msgspec.DecodeError, RecursionError) as error:
            faults = storable(str(error))
            untrusted = isinstance(error, InvalidArguments) and error.from_user_code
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
