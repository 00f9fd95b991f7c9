"""Who wants to hear that a run has grown."""

import logging
import threading
from collections.abc import Callable

Callback = Callable[[str, int], None]


class Watchers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_run: dict[str | None, list[Callback]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_run)

    def add(self, run: str | None, callback: Callback) -> Callable[[], None]:
        def remove() -> None:
            with self._lock:
                self._by_run[run].remove(callback)
                if not self._by_run[run]:
                    del self._by_run[run]

        with self._lock:
            self._by_run.setdefault(run, []).append(callback)
        return remove

    def tell(self, run: str, seq: int) -> None:
        for callback in (*self._by_run.get(run, ()), *self._by_run.get(None, ())):
            try:
                callback(run, seq)
            except Exception:
                logging.getLogger("rienda").exception("a watcher of run %s failed", run)
