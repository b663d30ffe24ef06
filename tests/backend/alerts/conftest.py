import pytest

from harness.service import find_free_port
from tests.support.alerts import PUBLIC_URL
from trajecta.db.database import open_database


@pytest.fixture
def smtp_port():
    return find_free_port()


@pytest.fixture
def database(database, smtp_port):
    values = {"public_url": PUBLIC_URL, "smtp_url": f"smtp://127.0.0.1:{smtp_port}", "smtp_sender": "t@example.org"}
    opened = open_database(database.settings.model_copy(update=values))
    yield opened
    opened.close()
