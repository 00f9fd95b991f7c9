"""Calling a Python function, sync or async, without blocking the loop."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from rienda.background import in_thread
from rienda.tools.base import Context

on_late_outcome: ContextVar[Callable[[Any], None] | None] = ContextVar("late", default=None)
"""A thread cannot be cancelled. This gets its value or exception if it outlives its caller."""


class Invoker:
    """A `Tool.invoke`. `bind` turns values and a context into the call to make."""

    def __init__(
        self,
        function: Callable[..., Any],
        bind: Callable[[dict[str, Any], Context[Any]], Callable[[], Any]],
    ) -> None:
        self.blocking = not inspect.iscoroutinefunction(function)
        self._bind = bind

    async def __call__(self, values: dict[str, Any], context: Context[Any]) -> Any:
        call = self._bind(values, context)
        value = await in_thread(call, on_late_outcome.get()) if self.blocking else call()
        return await value if inspect.isawaitable(value) else value
