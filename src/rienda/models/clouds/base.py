"""What an adapter needs from a cloud: an address, and credentials for each attempt."""

import asyncio
import os
import re
import threading
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from msgspec import Struct
from yarl import URL

from rienda.models.endpoint import Service
from rienda.models.failures import Failed

Api = Literal["anthropic", "openai", "openai-chat", "gemini"]
_SECRET_HEADERS = ("authorization", "x-amz-security-token")
_MOST_SECRETS = 16
_is_label = re.compile(r"[a-z0-9][\w.:-]*", re.ASCII | re.IGNORECASE).fullmatch


class CloudSettings(Struct, frozen=True, kw_only=True):
    """docs/clouds.md explains them."""

    api: Api | None = None
    credentials: Any = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(…)"


class Cloud:
    """`address`, `paths` and `signed` may block, so they are called through `in_thread`."""

    name: ClassVar[str]
    """Of the provider in a model's name, and of the extra that has its library."""
    settings_type: ClassVar[type[CloudSettings]]
    apis: ClassVar[tuple[Api, ...]] = ("anthropic", "openai", "openai-chat")
    how_to_sign_in: ClassVar[str]
    network_faults: ClassVar[tuple[str, ...]]
    """The names of its library's errors that may pass, and are worth another attempt."""
    quirks: frozenset[str] = frozenset()
    service: Service

    def __init__(self, api: Api, settings: CloudSettings) -> None:
        self.api, self.settings = api, settings
        self.secrets: tuple[str, ...] = ()
        """The latest tokens, to be kept out of error messages."""
        self._lock = threading.Lock()
        self._has_signed = self._refused = False

    def address(self) -> str:
        """The base URL, when none is given."""
        raise NotImplementedError

    def paths(self, base: URL, model: str, whole: str, streamed: str) -> tuple[str, str]:
        """The paths below the base URL, given those of the adapter's own provider."""
        return whole, streamed

    def sign(self, url: URL, headers: dict[str, str], body: bytes, afresh: bool) -> dict[str, str]:
        """The headers with credentials added. With `afresh`, none that were kept will do."""
        raise NotImplementedError

    def signed(self, url: URL, headers: dict[str, str], body: bytes) -> dict[str, str]:
        headers = self.sign(url, headers, body, self._refused)
        self._has_signed, self._refused = True, False
        sent = (value for name, value in headers.items() if name.lower() in _SECRET_HEADERS)
        tokens = [each.removeprefix("Bearer ") for each in sent if "Signature=" not in each]
        self.secrets = tuple(dict.fromkeys(filter(None, (*tokens, *self.secrets))))[:_MOST_SECRETS]
        if not all(each.isascii() and each.isprintable() for each in tokens):
            raise Failed("config", "the token holds a line break or is not ASCII")
        return headers

    def renew(self, failed: Failed) -> bool:
        """Whether credentials were refused that may be better if they are fetched again."""
        stale = failed.status == 401 or (failed.status == 403 and failed.says("expired"))
        if stale and self._has_signed:
            self._refused = True
        return stale and self._has_signed

    async def in_thread[T](self, work: Callable[[], T], seconds: float) -> T:
        """A library's fault is named only by its type: its text may quote a token or a key."""

        def alone() -> T:
            with self._lock:  # One request fetches a token, and the others then use it.
                return work()

        try:
            return await asyncio.wait_for(asyncio.to_thread(alone), seconds)
        except Failed:
            raise
        except ImportError:
            cause = f"signing in needs an extra: pip install 'rienda[{self.name}]'"
            failure = Failed("config", cause)
        except Exception as error:
            cause = f"no credentials could be got ({type(error).__name__})"
            kinds = {kind.__name__ for kind in type(error).__mro__}
            if kinds & {"TimeoutError", *self.network_faults}:
                failure = Failed("outage", cause, retry=True)
            else:
                failure = Failed("config", f"{cause}: {self.how_to_sign_in}")
        raise failure


def chosen(what: str, setting: str | None, *variables: str) -> str:
    """A part of the address, from its setting or else from the environment. It may be empty."""
    values = (setting or "", *(os.environ.get(name, "") for name in variables))
    found = next(filter(None, map(str.strip, values)), "")
    if found and not _is_label(found):
        raise Failed("config", f"the {what} must be a plain name, not a URL or a path")
    return found
