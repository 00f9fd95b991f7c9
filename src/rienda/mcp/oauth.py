"""Signing in to an HTTP server, on the SDK's OAuth client."""

import os

import httpx2
from mcp.client import oauth as sdk
from platformdirs import user_data_path

from rienda.mcp.endpoint import Endpoint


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
        discovery = sdk.BrowserAuth("rienda").for_server(url).discover
        client = sdk.RegisteredClient(
            issuer=oauth.issuer or (await discovery()).authorization_server.issuer,
            client_id=oauth.client_id,
            client_secret=oauth.client_secret or None,
        )
    settings = sdk.ServerSettings(
        client=client,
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
