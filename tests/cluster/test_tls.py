"""Temporal's own settings, against a proxy on loopback that demands a client certificate."""

import asyncio
import contextlib
import ssl
import subprocess

import pytest
from temporalio.service import RPCError, RPCStatusCode, ServiceClient

from rienda.temporal import WorkersUnavailable
from rienda.temporal.link import Link

pytestmark = pytest.mark.real


def certify(name, *more):
    key = [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-keyout",
        f"{name}.key",
    ]
    command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem"]
    subprocess.run([*command, *more], check=True, capture_output=True)


async def pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


async def test_certificates_and_the_api_key_pass_through(local, temporal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    certify("ca", "-addext", "keyUsage=keyCertSign")
    leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:temporal.test"]
    certify("leaf", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    context.load_cert_chain("leaf.pem", "leaf.key")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def forward(reader, writer):
        behind = await asyncio.open_connection(*temporal.address.split(":"))
        await asyncio.gather(pipe(reader, behind[1]), pipe(behind[0], writer))

    proxy = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
    with contextlib.closing(proxy):
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("TEMPORAL_API_KEY", "sesame")
        monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "temporal.test")
        with pytest.raises(WorkersUnavailable, match="UnknownIssuer") as caught:
            await local.replace(workers=address).submit("[]")
        assert "sesame" not in str(caught.value) and local.runs() == []
        monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "ca.pem")
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", "leaf.pem")
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_KEY_PATH", "leaf.key")
        run = await local.replace(workers=address).submit("[]")
        async with Link(address, local.store, "shop").client() as client:
            workflow = client.get_workflow_handle(f"rienda/{local.store.identity}/{run.id}")
            assert (await workflow.describe()).workflow_type == "rienda.run"
            assert client.api_key == "sesame"


async def test_a_run_starts_where_the_health_service_is_refused(local, temporal, monkeypatch):
    async def refuse(*arguments, **options):
        raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")

    monkeypatch.setattr(ServiceClient, "check_health", refuse)  # As Temporal Cloud does to a key.
    run = await local.replace(workers=temporal.address).submit("[]")
    assert local.get(run.id).status == "running"
