"""Real servers on loopback: in a thread of this process, or as `rienda serve`."""

import base64
import contextlib
import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2

from rienda.console import Tokens, server

OFFICE = f"{Path(__file__).with_name('office.py')}:agent"
SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.03)
    return value


class Site:
    """A server's address, and clients for it."""

    def __init__(self, url, tokens):
        self.url, self.tokens = url, tokens
        self._texts, self._clients = {}, []

    def token(self, name, role="approver"):
        if name not in self._texts:
            self._texts[name] = self.tokens.create(name, role)
        return self._texts[name]

    def stranger(self, **headers):
        client = httpx2.Client(
            base_url=self.url, headers=headers, trust_env=False, verify=False, timeout=60
        )
        self._clients.append(client)
        return client

    def client(self, name="ops", role="approver"):
        return self.stranger(authorization=f"Bearer {self.token(name, role)}")

    def browser(self, name="ops", role="approver"):
        """A client with a session's cookie, whose `submit` posts a form as a page would."""
        client = self.stranger()
        page = client.post("/signin", data={"token": self.token(name, role)}, follow_redirects=True)
        csrf = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
        client.submit = lambda path, **form: client.post(path, data={"csrf": csrf} | form)
        return client

    def close(self):
        for client in self._clients:
            client.close()


@contextlib.contextmanager
def in_thread(app):
    with server.bind("127.0.0.1", 0) as listener:
        running = server.server_for(app)
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield server.address_of(listener)
        finally:
            running.should_exit = True
            thread.join(30)


@contextlib.contextmanager
def command(*arguments, **environment):
    """`rienda serve` on a free port. The site also has the `process`."""
    process = subprocess.Popen(
        [sys.executable, "-m", "rienda", "serve", "--port", "0", *arguments],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )
    with process:
        try:
            first = process.stderr.readline()
            assert " at http" in first, first + process.stderr.read()
            with contextlib.closing(Site(first.split()[-1], Tokens())) as site:
                site.process = process
                yield site
        finally:
            process.kill()


def start(client, task, **more):
    """A run, once it has ended or waits."""
    response = client.post("/api/runs?wait=30", json={"task": task} | more)
    assert response.status_code == 202, response.text
    return response.json()


def decide(client, run, choice="approve", **more):
    path = f"/api/pending/{run['pending'][0]['id']}?wait=30"
    return client.post(path, json={"choice": choice} | more)


def events(response):
    """Each server-sent event's id, name and data."""
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "data" in fields:
            yield fields.get("id"), fields["event"], json.loads(fields["data"])
            fields = {}
