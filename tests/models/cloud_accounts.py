"""Made-up accounts in each cloud, whose token endpoints are on loopback."""

import contextlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

AWS = {
    "AWS_ACCESS_KEY_ID": "AKIDMADEUP",
    "AWS_SECRET_ACCESS_KEY": "made-up/secret+key",
    "AWS_SESSION_TOKEN": "made-up-session-token",
}


def isolate(monkeypatch, folder):
    """No library finds a real account or probes a metadata address, and only loopback answers."""
    absent = str(folder / "absent")
    variables = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "GOOGLE_APPLICATION_CREDENTIALS": absent,
        **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), absent),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    look_up = socket.getaddrinfo

    def only_loopback(host, *rest, **more):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return look_up(host, *rest, **more)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


class Issuer(BaseHTTPRequestHandler):
    """Answers like the token endpoint of any of the three, with a new token each time."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.asked.append(self.path + body)
        token = f"issued-token-{len(self.server.asked)}"
        answer = {"access_token": token, "expires_in": 3600, "expires_on": int(time.time()) + 3600}
        answer |= {"AccessKeyId": "AKID", "SecretAccessKey": "made-up", "Token": token}
        answer |= {"Expiration": "2100-01-01T00:00:00Z", "resource": "", "token_type": "Bearer"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST


@contextlib.contextmanager
def issuing(cloud, monkeypatch, folder):
    """Point that cloud's default credentials at an issuer. It yields what the issuer is asked."""
    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.asked, url = [], f"http://127.0.0.1:{server.server_port}/token"
        if cloud == "bedrock":
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)
        elif cloud == "vertex":
            (file := folder / "account.json").write_text(_service_account(url), encoding="utf-8")
            monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
        else:  # As in App Service, which names its own endpoint.
            monkeypatch.setenv("IDENTITY_ENDPOINT", url)
            monkeypatch.setenv("IDENTITY_HEADER", "made-up")
            monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.asked
        finally:
            server.shutdown()


def _service_account(token_url):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "from-file", "client_email": "a@b.test"}
    return json.dumps(account | {"private_key": key.decode(), "token_uri": token_url})
