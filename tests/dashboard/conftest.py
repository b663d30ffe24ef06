"""The API and the dashboard in process, without a browser."""

import pytest
from fastapi.testclient import TestClient

from harness.service import issue_token
from tests.support.dashboard import DashboardClient
from trajecta.app.server import create_app
from trajecta.core.settings import Settings


@pytest.fixture(scope="module")
def database(tmp_path_factory, open_migrated_database):
    opened = open_migrated_database(Settings(data_dir=tmp_path_factory.mktemp("dashboard"), database_url=None))
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def app(database):
    return create_app(database)


@pytest.fixture(scope="module")
def api(app, database):
    headers = {"Authorization": f"Bearer {issue_token(database, 'admin')}"}
    return TestClient(app, base_url="http://testserver/api/v1", headers=headers)


@pytest.fixture(scope="module")
def open_dashboard(app, database):
    """Return a function that creates a DashboardClient, signed in with role unless that is None."""

    def create_client(role):
        return DashboardClient(
            TestClient(app, cookies={"trajecta_sign_in": issue_token(database, role)} if role else None)
        )

    return create_client
