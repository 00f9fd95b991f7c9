"""A throwaway PostgreSQL on loopback, for tests marked `real`.

Import the fixtures into a conftest.py:

    from postgres_server import postgres, postgres_url  # noqa: F401
"""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest


def _programs():
    """The folder of the server's programs, which Debian keeps off the PATH."""
    if on_path := shutil.which("pg_ctl"):
        return Path(on_path).parent
    found = list(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not found:
        pytest.fail("PostgreSQL is not installed: apt-get install postgresql", pytrace=False)
    return max(found, key=lambda path: float(path.parts[-3])).parent


class PostgresServer:
    """One cluster in a temporary folder. It keeps its port and data across restarts."""

    def __init__(self):
        self._programs = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="rienda-postgres-"))
        self._data = self._folder / "data"
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-N")
        with (self._data / "postgresql.conf").open("a", encoding="utf-8") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\n"
            )

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, "-D", self._data, *arguments],
            user=self._user,
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def url(self, database="postgres", user="postgres"):
        """Any role may log in without a password. `postgres` is the superuser."""
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    @property
    def running(self):
        return (self._data / "postmaster.pid").exists()

    def start(self):
        if not self.running:
            self._run("pg_ctl", "-l", self._folder / "log", "-w", "start")

    def stop(self, mode="fast"):
        """`fast` closes connections in order; `immediate` is a crash."""
        if self.running:
            self._run("pg_ctl", "-m", mode, "-w", "stop")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def create_database(self):
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self._folder)


@pytest.fixture(scope="session")
def postgres():
    """The server, for tests that stop and restart it."""
    server = PostgresServer()
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture
def postgres_url(postgres):
    """The superuser's URL of a new, empty database. An earlier test may have stopped the server."""
    postgres.start()
    return postgres.create_database()
