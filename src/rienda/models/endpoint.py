"""Where requests go and how they get there, worked out once from settings and the environment."""

import base64
import functools
import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Iterable
from typing import NamedTuple

from multidict import CIMultiDict
from yarl import URL

from rienda.models.failures import Failed
from rienda.models.settings import Settings

_OTHER_SERVICES = {
    "api.cerebras.ai": "CEREBRAS_API_KEY",
    "api.deepseek.com": "DEEPSEEK_API_KEY",
    "api.fireworks.ai": "FIREWORKS_API_KEY",
    "api.groq.com": "GROQ_API_KEY",
    "api.mistral.ai": "MISTRAL_API_KEY",
    "api.moonshot.ai": "MOONSHOT_API_KEY",
    "api.together.xyz": "TOGETHER_API_KEY",
    "api.x.ai": "XAI_API_KEY",
    "api.z.ai": "ZAI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
}


class Service(NamedTuple):
    """A provider's conventions. `listed_as` and `names` find its models in the price list."""

    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    key_header: str = "Authorization"
    listed_as: str = ""
    names: str = ""
    second_key_header: str = ""


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def parse_url(text: str, what: str) -> URL:
    """An HTTP address, where `host:port` stands for plain HTTP."""
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.host:
            if "://" not in text and url.explicit_port in (None, 443) and what == "base URL":
                return url if is_loopback(url.host) else url.with_scheme("https")
            return url
    except ValueError:
        pass
    raise Failed("config", f"the {what} must look like http://host:port or https://host")


class Endpoint:
    """The headers, proxy and certificates for one base URL."""

    def __init__(self, base: URL, service: Service, settings: Settings, fixed: dict[str, str]):
        self.base = base.with_user(None)
        self.shown = str(self.base.with_query(None)).rstrip("/")
        self.proxy = proxy_for(base, settings.proxy)
        self.tls: ssl.SSLContext | bool = (
            certificates(settings.ca_file) if base.scheme == "https" else True
        )

        host = base.host or ""
        variables = service.key_variables
        if settings.api_key_env:
            variables = (settings.api_key_env,)
        elif own := _OTHER_SERVICES.get(host):
            # One provider's key goes to another only if the environment pairs them itself.
            variables = (own,) if settings.base_url else (own, *variables)
        found = (os.environ.get(name, "").strip() for name in variables)
        key = (
            next(filter(None, found), "") if settings.api_key is None else settings.api_key.strip()
        )
        self.key_hint = f"{'check' if key else 'set'} " + (
            "api_key" if settings.api_key or not variables else " or ".join(variables)
        )

        self.headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": "rienda"})
        self.headers.update(fixed)
        if key:
            bearer = service.key_header == "Authorization"
            self.headers[service.key_header] = f"Bearer {key}" if bearer else key
            if service.second_key_header:
                self.headers[service.second_key_header] = key
        login = base64.b64encode(f"{base.user}:{base.password or ''}".encode()).decode()
        if base.user:
            self.headers["Authorization"] = f"Basic {login}"
        self.headers.update(settings.headers)
        for name, value in self.headers.items():
            if not (name + value).isprintable() or not (name + value).isascii():
                raise Failed("config", f"the {name!r} header holds a line break or is not ASCII")

        public = host in _OTHER_SERVICES or (service.listed_as and host == URL(service.url).host)
        self.has_key = service.key_header in self.headers or "Authorization" in self.headers
        if (public or settings.api_key_env) and not self.has_key:
            raise Failed("config", f"there is no API key: {self.key_hint}")

        sent = [*settings.headers.values(), fixed.get("Authorization", "")]
        values = [word for value in sent for word in value.split() if word != "Bearer"]
        values += [key, *base.query.values()]
        passwords = [base.password, base.user and login, self.proxy and self.proxy.password]
        # A key such as "x" is a stand-in, and hiding it would garble the message.
        secrets = [v for v in values if len(v) > 5] + [p for p in passwords if isinstance(p, str)]
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def url(self, path: str) -> URL:
        """The URL of an operation, whether or not the base already ends in part of its path."""
        path, _, query = path.partition("?")
        have, parts = self.base.path.rstrip("/"), path.split("/")
        overlaps = (
            n for n in range(len(parts), 0, -1) if have.endswith("/".join(["", *parts[:n]]))
        )
        whole = "/".join([have, *parts[next(overlaps, 0) :]])
        return self.base.with_path(whole, keep_query=True).update_query(query)

    def redact(self, text: str, more: Iterable[str] = ()) -> str:
        """One printable line without secrets, however the server echoed them."""
        for secret in (*more, *self._secrets):
            text = text.replace(secret, "***")
        line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
        return line if len(line) <= 700 else f"{line[:450]} … {line[-240:]}"


def proxy_for(base: URL, chosen: str | None) -> URL | None:
    if chosen is None and not is_loopback(host := base.host or ""):
        proxies = urllib.request.getproxies()
        if proxies and not urllib.request.proxy_bypass(f"{host}:{base.port}"):
            chosen = proxies.get(base.scheme) or proxies.get("all")
    return parse_url(chosen, "proxy") if chosen else None


def certificates(chosen: str | None) -> ssl.SSLContext:
    """The authorities to trust: those named, or else the operating system's."""
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    file = chosen or next(filter(None, map(os.environ.get, names)), None)
    return _context(file, None if chosen else os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Cached, since connections are only shared between requests with the same context."""
    if not file and not folder:
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=file, capath=folder or None)
    except OSError as error:
        raise Failed("config", f"the certificates in {file} cannot be read: {error}") from None
