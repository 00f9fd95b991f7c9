"""The promises of docs/guarantees.md, as checks.

What a check expects comes from the bank's books, and from what the people and the model were shown
and did. What rienda reports is only ever the thing that is checked.

A check is a generator of complaints. `registry.MOMENTS` lists when one can be run.
"""

from simulation.oracle import asking, caps, reports, secrets, text, twice, undoing  # noqa: F401
from simulation.oracle.registry import look

__all__ = ["look"]
