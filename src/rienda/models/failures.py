"""What a provider's refusal means, and whether to try again."""

import email.utils
import random
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from rienda.models.base import Failure

LONGEST_WAIT = 60.0
"""A provider that asks for a longer pause is treated as down, so that a fallback can answer."""

_OVERFLOW = (
    r"context[ _](length|window|size|limit)|prompt is too long|(input|prompt) (is )?too long"
    r"|exceeds? the (maximum number of|max(imum)? allowed( number of)?) (input )?tokens"
    r"|maximum (prompt|model) length|reduce the length of the (messages|prompt)"
    r"|request_too_large|max_new_tokens.{0,20}must be|exceeded model token limit"
)
_OVER_ALLOWANCE = r"request too large.{0,200}tokens per"
"""A rate limit that no wait can meet: the one request has more tokens than a minute allows."""
_NO_CREDIT = (
    r"insufficient[ _](quota|balance|credits)|credit balance|billing_(error|hard_limit)|PerDay"
)
_BAD_KEY = r"API[ _]key[ _](not valid|invalid|expired)"
_BAD_MODEL = r"model_not_found|(invalid|unknown) model|model not exist|not a valid model"
_SERVER_FLAG = r"--enable-auto-tool-choice|--jinja|does not support tools"
_STATUS_OF = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "data_residency_mismatch": 400,
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "too_many_requests": 429,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
}
_REFUSED_CONTENT = re.compile(r"image|_policy|content_filter").search
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "millis": 0.001}


class Failed(Exception):
    """One attempt failed. `body` is the provider's whole error, for adapters to learn from."""

    def __init__(
        self,
        kind: Failure,
        message: str,
        *,
        retry: bool = False,
        wait: float | None = None,
        status: int = 0,
        body: str = "",
        stream_at_fault: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry = retry
        self.wait = wait
        self.status = status
        self.body = body
        self.stream_at_fault = stream_at_fault

    def says(self, pattern: str) -> bool:
        return re.search(pattern, self.body, re.IGNORECASE) is not None

    def pause(self, failures: int) -> float:
        """Seconds before the next attempt: what the provider asked for, or a jittered back-off."""
        if self.wait is not None:
            return self.wait
        return min(0.5 * 2.0 ** min(failures, 10), 16) * random.uniform(0.75, 1)


def cut_short() -> Failed:
    return Failed("outage", "the stream ended before the reply did", retry=True)


def garbled() -> Failed:
    """A stream from which it cannot be told for sure which calls the model made."""
    cause = "events of the stream were lost or repeated"
    return Failed("outage", cause, retry=True, wait=0, stream_at_fault=True)


def refusal(status: int, body: bytes, headers: Mapping[str, str]) -> Failed:
    """The meaning of an HTTP error."""
    text = body[:100_000].decode(errors="replace")
    try:
        said = _words(msgspec.json.decode(text))
    except msgspec.DecodeError, RecursionError:
        said = ""
    said = said or re.sub(r"<[^<>]*>", " ", text)
    failed = Failed("request", f"{said} (HTTP {status})", status=status, body=text)
    if status == 413 or failed.says(_OVER_ALLOWANCE if status == 429 else _OVERFLOW):
        failed.kind = "overflow"
    elif status == 402 or failed.says(_NO_CREDIT):
        failed.kind = "outage"
    elif status == 401 or failed.says(_BAD_KEY):
        failed.kind, failed.status = "config", 401
    elif failed.says(_SERVER_FLAG) or status == 403:
        failed.kind = "config"
    elif status in (404, 405) or failed.says(_BAD_MODEL):
        failed.kind, failed.status = "config", 404
    else:
        if status in (408, 409, 429) or status >= 500:
            failed.kind = "outage"
        told = headers.get("x-should-retry")
        failed.retry = told == "true" or (failed.kind == "outage" and told != "false")
        failed.wait = _asked_wait(headers, text)
    return failed


def reported(error: Any) -> Failed:
    """The meaning of an error that arrived inside a 200 reply."""
    fields = error if isinstance(error, dict) else {}
    code = str(fields.get("code"))
    named = _STATUS_OF.get(code) or _STATUS_OF.get(str(fields.get("type")), 500)
    named = 400 if _REFUSED_CONTENT(code) else named
    status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else named
    failed = refusal(status, msgspec.json.encode(error), {})
    failed.args = (_words(error) or failed.body,)
    return failed


def _words(error: Any) -> str:
    """The sentence inside the many shapes that error bodies take."""
    if isinstance(error, list) and error:
        return _words(error[0])
    if isinstance(error, dict):
        said = (_words(error.get(key)) for key in ("error", "message", "detail", "msg"))
        return next(filter(None, said), "")
    return error if isinstance(error, str) else ""


def _asked_wait(headers: Mapping[str, str], body: str) -> float | None:
    number = r"[0-9]{1,12}(?:\.[0-9]+)?"
    if re.fullmatch(number, milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    if re.fullmatch(number, after := headers.get("retry-after", "")):
        return float(after)
    if date := email.utils.parsedate_tz(after):
        return max(0, email.utils.mktime_tz(date) - time.time())
    lead = r'"retryDelay": *"|(?:try again|retry) (?:in|after) '
    span = rf"({number}) ?(ms|millis|[hms])"
    said = re.search(rf"(?:{lead})((?:{span})+)", body, re.IGNORECASE)
    parts = re.findall(span, said[1].lower()) if said else ()
    return sum(float(count) * _SECONDS[unit] for count, unit in parts) if parts else None
