import pytest
from cluster import shop
from cluster.servers import TemporalServer, Workers


@pytest.fixture(autouse=True)
def own_deeds(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DEEDS", str(tmp_path / "deeds"))


@pytest.fixture
def local(postgres_url, monkeypatch):
    """The shop on PostgreSQL, driven by whichever process runs it."""
    monkeypatch.setenv("RIENDA_JOURNAL", postgres_url)
    return shop.agent.replace(journal=postgres_url, workers="")


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    server = TemporalServer(tmp_path_factory.mktemp("temporal"))
    yield server
    server.stop()


@pytest.fixture
def temporal(temporal_server):
    """An earlier test may have stopped it."""
    temporal_server.start()
    return temporal_server


@pytest.fixture
def remote(local, temporal):
    """The same shop in the same journal, driven by workers."""
    return local.replace(workers=temporal.address)


@pytest.fixture
def workers(local, temporal, tmp_path):
    with Workers(tmp_path, shop.SPEC, RIENDA_TEMPORAL=temporal.address) as workers:
        yield workers
