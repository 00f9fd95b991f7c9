"""Reading the parameters of users' functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """It is not troubled by an annotation that names a type imported only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
