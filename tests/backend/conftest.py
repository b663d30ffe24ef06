import pytest
from fastapi.testclient import TestClient
from pwdlib import PasswordHash
from pwdlib.hashers.argon2 import Argon2Hasher

from harness.postgresql import run_postgresql
from harness.service import issue_token
from trajecta.app.api import create_api
from trajecta.core.logging import configure_logging
from trajecta.core.settings import Settings
from trajecta.db.database import open_database


@pytest.fixture(scope="session", autouse=True)
def _configure_logging():
    configure_logging()


@pytest.fixture(autouse=True)
def _reduce_hashing_cost(monkeypatch):
    """The default Argon2 parameters cost 0.2 s a hash. Commands, servers and the browser tests still use them."""
    hasher = PasswordHash([Argon2Hasher(time_cost=1, memory_cost=1024, parallelism=1)])
    monkeypatch.setattr("trajecta.auth.service._password_hasher", hasher)


@pytest.fixture(scope="session")
def postgresql():
    with run_postgresql(fsync=False) as server:
        yield server


@pytest.fixture(scope="session")
def postgresql_template(postgresql, tmp_path_factory):
    """The name of a migrated database."""
    url = postgresql.create_database()
    database = open_database(Settings(data_dir=tmp_path_factory.mktemp("template"), database_url=url))
    database.close()
    postgresql.disconnect_clients(database.url.database)
    return database.url.database


@pytest.fixture
def settings(request, tmp_path):
    """For SQLite, or for each database in turn in a test marked `both_databases`."""
    url = None
    if getattr(request, "param", "sqlite") == "postgresql":
        # A test that does not use the `database` fixture gets an empty database.
        template = request.getfixturevalue("postgresql_template") if "database" in request.fixturenames else "template1"
        server = request.getfixturevalue("postgresql")
        url = server.create_database(template)
        # Files that are deleted at once never reach the disk, and autovacuum has fewer databases to visit.
        request.addfinalizer(lambda: server.drop_database(url))
    return Settings(
        data_dir=tmp_path / "data",
        database_url=url,
        fit_quiet_seconds=0,
        fit_paper_model=False,
        backtest_by_itself=False,
    )


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases") and "settings" in metafunc.fixturenames:
        metafunc.parametrize("settings", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def database(settings, open_migrated_database):
    opened = open_migrated_database(settings)
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def included_routers():
    """By index in the app's routes. FastAPI builds a route's handler on first use, which costs more than a request."""
    return {}


@pytest.fixture
def create_client(database, included_routers):
    """Return a factory of API clients, with a token of the given role or none. No worker runs."""
    api = create_api(database)
    # Handlers get the database from the request's app, so they hold no state of a test.
    for index, route in enumerate(api.routes):
        if hasattr(route, "original_router"):
            api.routes[index] = included_routers.setdefault(index, route)

    def create(role, name="tests", **scope):
        headers = {"Authorization": f"Bearer {issue_token(database, role, name, **scope)}"} if role else {}
        return TestClient(api, base_url="http://testserver/api/v1", headers=headers)

    return create


@pytest.fixture
def api(create_client):
    return create_client("admin")
