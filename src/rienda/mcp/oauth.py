"""Signing in to an HTTP server, on the SDK's OAuth client."""

import os

import httpx2
from mcp.client import oauth as sdk
from platformdirs import user_data_path

from rienda.mcp.endpoint import Endpoint, McpError
from rienda.mcp.pins import Pins


async def _issuer(endpoint: Endpoint, has_secret: bool) -> str:
    found = await sdk.BrowserAuth("rienda").for_server(endpoint.url).discover()
    issuer = found.authorization_server.issuer
    if has_secret and (first := Pins(endpoint.identity).issuer(issuer)) != issuer:
        raise McpError(
            f"it now signs in at {issuer}, and the client secret was for {first}. If that is "
            "right, give it as the issuer of oauth"
        )
    return issuer


async def authorization(endpoint: Endpoint) -> httpx2.Auth | None:
    """What adds a token to each request, and signs in when the server asks for it."""
    oauth, url = endpoint.oauth, endpoint.url
    if endpoint.auth or not oauth:
        return endpoint.auth  # type: ignore[no-any-return]
    if oauth.grant == "client_credentials":
        return sdk.ClientCredentialsAuth(
            url,
            issuer=oauth.issuer,
            client_id=oauth.client_id,
            client_secret=oauth.client_secret,
            scopes=oauth.scopes or [],
        )
    client = None
    if oauth.client_id:
        client = sdk.RegisteredClient(
            issuer=oauth.issuer or await _issuer(endpoint, has_secret=bool(oauth.client_secret)),
            client_id=oauth.client_id,
            client_secret=oauth.client_secret or None,
        )
    settings = sdk.ServerSettings(
        client=client,
        issuer=oauth.issuer or None,
        resource=oauth.resource or None,
        scopes=oauth.scopes,
        redirect_uri=oauth.redirect_uri or None,
        allow_fixed_redirect_uri=bool(oauth.redirect_uri),
    )
    folder = user_data_path("rienda", appauthor=False) / "mcp-tokens"
    return sdk.BrowserAuth(
        "rienda",
        store=sdk.FileOAuthStore(folder, encryption_key=os.environ.get("RIENDA_OAUTH_KEY")),
        client_metadata_url=oauth.client_metadata_url or None,
        server_settings={url: settings},
    )
