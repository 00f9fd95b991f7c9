"""Calling a Python function, sync or async, to its end and without blocking the loop."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from rienda.background import in_thread
from rienda.tools.base import Context
from rienda.tools.conversion import all_items, check_length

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
        """Under a decorator, a function may hand back its body unrun. That is run too."""
        call = self._bind(values, context)
        value = await _in_thread(call) if self.blocking else await call()
        while type(value) is not str:
            if inspect.isawaitable(value):
                value = await value
            elif isinstance(value, AsyncIterator):
                value = await _all_async_items(value)
            elif isinstance(value, concurrent.futures.Future):
                value = await asyncio.wrap_future(value)
            else:
                break
        return value


async def _in_thread(call: Callable[[], Any]) -> Any:
    def to_its_end() -> Any:
        value = call()
        # In the same thread, which a database cursor may insist on.
        return all_items(value) if isinstance(value, Iterator) else value

    return await in_thread(to_its_end, on_late_outcome.get())


async def _all_async_items(items: AsyncIterator[Any]) -> list[Any]:
    found = []
    async for item in items:
        found.append(item)
        check_length(found)
    return found
