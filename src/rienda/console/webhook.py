"""Tells a URL that something waits, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import hashlib
import hmac
import logging
import os
import ssl
import time
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from rienda.console.guard import checked_url
from rienda.core.pending import Pending
from rienda.errors import ConfigError, RiendaError
from rienda.journal import Journal
from rienda.journal.deliveries import Deliveries
from rienda.models.endpoint import certificates, proxy_for
from rienda.models.failures import Failed
from rienda.times import moment

POLL_SECONDS = 1.0
TIMEOUT_SECONDS = 15
_LONGEST_PAUSE = 300
_BATCH = 20
_log = logging.getLogger("rienda")


def _next_attempts(owed: list[Pending], sent: list[bool], now: float) -> dict[str, float | None]:
    """A failure is tried again after as long as the decision has waited, within bounds."""
    return {
        pending.id: None if delivered else now + min(max(now - pending.at, 1), _LONGEST_PAUSE)
        for pending, delivered in zip(owed, sent, strict=True)
    }


class Webhook:
    """`secret` is `whsec_` and 24 or more bytes in base64. Default: RIENDA_WEBHOOK_SECRET."""

    def __init__(self, url: str, secret: str | None = None) -> None:
        self._url = checked_url(url, "the webhook")
        text = (secret or os.environ.get("RIENDA_WEBHOOK_SECRET", "")).strip()
        try:
            self._key = base64.b64decode(text.removeprefix("whsec_"), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < 24:
            raise ConfigError(
                "a webhook needs RIENDA_WEBHOOK_SECRET: 'whsec_' and 24 or more random bytes in "
                "base64, such as `openssl rand -base64 32` prints"
            )
        try:
            address = URL(self._url)
            self._proxy = proxy_for(address, None)
            self._tls: ssl.SSLContext | bool = (
                certificates(None) if address.scheme == "https" else True
            )
        except Failed as error:
            raise ConfigError(f"the webhook: {error}") from None
        self._digest = hashlib.sha256(url.encode()).hexdigest()[:12]

    async def deliver_forever(self, journal: Journal, console: str) -> None:
        deliveries = Deliveries(journal, self._digest)
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        async with aiohttp.ClientSession(timeout=timeout) as session:
            while True:
                owed: list[Pending] = []
                try:
                    owed = await journal.run_blocking(deliveries.claim, _BATCH, 2 * TIMEOUT_SECONDS)
                    sent = await asyncio.gather(*(self._post(session, p, console) for p in owed))
                    if owed:
                        again = _next_attempts(owed, sent, journal.now())
                        await journal.run_blocking(deliveries.schedule, again, len(owed) < _BATCH)
                except RiendaError as error:
                    _log.error("cannot look for webhooks to send: %s", error)
                await asyncio.sleep(POLL_SECONDS if len(owed) < _BATCH else 0)

    async def _post(self, session: aiohttp.ClientSession, pending: Pending, console: str) -> bool:
        """It carries no argument and no text of a model's: those need a token."""
        data = {n: getattr(pending, n) for n in ("id", "run", "agent", "kind", "tool", "effect")}
        data["url"] = f"{console}/runs/{quote(pending.run)}" if console else None
        when = moment(pending.at)
        body = msgspec.json.encode({"type": "pending.created", "timestamp": when, "data": data})
        name, now = "msg_" + hashlib.sha256(pending.id.encode()).hexdigest()[:32], int(time.time())
        signature = hmac.digest(self._key, f"{name}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            post = session.post(
                self._url,
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy,
                ssl=self._tls,
            )
            async with post as response:
                if 200 <= response.status < 300:
                    return True
                cause = f"status {response.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = type(error).__name__  # Its text could hold the URL, which is often a secret.
        _log.warning("the webhook for %s failed (%s), and will be sent again", pending.id, cause)
        return False
