"""Named tokens, and the browser sessions opened with them. The journal keeps only their hashes."""

import hashlib
import hmac
import re
import secrets
from typing import Literal, get_args

import msgspec

from rienda.errors import ConfigError, Conflict, Forbidden, NotFound, nearest
from rienda.journal import Target, open_journal
from rienda.journal.records import Records
from rienda.journal.store import Taken
from rienda.text import visible

Role = Literal["viewer", "operator", "approver"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""
SESSION_SECONDS = 14 * 24 * 3600
_SHAPE = re.compile(r"rnd_([0-9a-f]{12})[0-9a-f]{48}")


class Token(msgspec.Struct, frozen=True):
    name: str
    role: Role
    created: float
    digest: str

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: Role) -> None:
        if not self.may(role):
            raise Forbidden(f"this needs the {role} role, and {self.name} has the {self.role} role")


class _Session(msgspec.Struct, frozen=True):
    token: Token
    expires: float


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _key(name: str) -> str:
    return _digest(name.casefold())[:12]


class Tokens:
    """Nothing is cached, so a revocation holds at once in every process. Every method blocks."""

    def __init__(self, journal: Target = None) -> None:
        self._journal = open_journal(journal)
        self._records = Records(self._journal)

    def create(self, name: str, role: str = "viewer") -> str:
        """A new token's text, which cannot be had again."""
        if not 0 < len(name) <= 64 or name != visible(name, keep="").strip():
            raise ConfigError(f"{name!r} cannot name a token: use 1 to 64 visible characters")
        if role not in ROLES:
            raise ConfigError(f"there is no role {role!r}. {nearest(role, ROLES)}")
        text = f"rnd_{_key(name)}{secrets.token_hex(24)}"
        try:
            self._records.add(
                f"token/{_key(name)}", Token(name, role, self._journal.now(), _digest(text))
            )
        except Taken:
            raise Conflict(f"a token is already named {name!r}: revoke it first") from None
        return text

    def all(self) -> list[Token]:
        return sorted(self._records.under("token", Token).values(), key=lambda each: each.created)

    def revoke(self, name: str) -> None:
        """The token and its sessions stop working."""
        if not self._records.delete(f"token/{_key(name)}"):
            names = (each.name for each in self.all())
            raise NotFound(f"no token is named {name!r}. {nearest(name, names)}")

    def check(self, text: str) -> Token | None:
        shaped = _SHAPE.fullmatch(text.strip())
        return self._standing(shaped[1], _digest(shaped[0])) if shaped else None

    def sign_in(self, token: Token) -> str:
        """A cookie's value. It is not the token, since browsers send cookies to every port."""
        now, cookie = self._journal.now(), secrets.token_hex(32)
        for row, session in self._records.under("session", _Session).items():
            if session.expires < now:
                self._records.delete(row)
        self._records.add(f"session/{_digest(cookie)}", _Session(token, now + SESSION_SECONDS))
        return cookie

    def signed_in(self, cookie: str) -> Token | None:
        session = self._records.get(f"session/{_digest(cookie)}", _Session)
        if session is None or session.expires < self._journal.now():
            return None
        return self._standing(_key(session.token.name), session.token.digest)

    def sign_out(self, cookie: str) -> None:
        self._records.delete(f"session/{_digest(cookie)}")

    def _standing(self, key: str, digest: str) -> Token | None:
        token = self._records.get(f"token/{key}", Token)
        return token if token and hmac.compare_digest(token.digest, digest) else None
