"""The web console and the HTTP API: two views of one journal, behind one set of tokens."""

from rienda.extras import require

require("console", "the web console", "fastapi", "uvicorn", "python_multipart", "sse_starlette")

from rienda.console.app import Console  # noqa: E402
from rienda.console.tokens import Tokens  # noqa: E402
from rienda.console.webhook import Webhook  # noqa: E402

__all__ = ["Console", "Tokens", "Webhook"]
