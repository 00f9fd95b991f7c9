"""The sequence that every call goes through: judge, wait, start, record.

It needs a run in the journal and an agent's tools and rules, but no model and no driver. The
verdicts themselves are the core's.
"""

from rienda.gate.ownership import RunOwner
from rienda.gate.sequence import RunGate, StartedCall

__all__ = ["RunGate", "RunOwner", "StartedCall"]
