"""A client secret that names no issuer goes only to the first one that the server names."""

import http.server
import json
import threading

import pytest

from rienda.mcp import McpError, McpServer
from rienda.mcp.oauth import authorization


class Metadata(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        origin = f"http://127.0.0.1:{self.server.server_port}"
        issuer = f"{origin}/{self.server.tenant}"
        if "oauth-protected-resource" in self.path:
            document = {"resource": f"{origin}/mcp", "authorization_servers": [issuer]}
        else:
            document = {
                "issuer": issuer,
                "authorization_endpoint": f"{issuer}/authorize",
                "token_endpoint": f"{issuer}/token",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(401)
        self.end_headers()


async def test_the_first_issuer_is_pinned():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Metadata) as mock:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        url, client = f"http://127.0.0.1:{mock.server_port}/mcp", {"client_id": "c"}
        endpoint = McpServer(url=url, oauth=client | {"client_secret": "s"}).link.endpoint
        try:
            mock.tenant = "first"
            assert await authorization(endpoint)
            mock.tenant = "second"
            with pytest.raises(McpError, match=r"now signs in at .*/second.* was for .*/first"):
                await authorization(endpoint)
            assert await authorization(McpServer(url=url, oauth=client).link.endpoint)
        finally:
            mock.shutdown()
