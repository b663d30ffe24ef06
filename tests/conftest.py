import gc
import shutil
from pathlib import Path

import pytest

from trajecta.core.processes import GC_THRESHOLD
from trajecta.core.settings import Settings
from trajecta.db.database import _SQLITE_PRAGMAS, Database, open_database
from trajecta.db.scope_compiler import MAX_CACHED_STATEMENTS, ScopedStatementCache

SHARED = Path(__file__).parents[2] / "shared"
# Prefixes of the groups that start first, so that no worker is idle at the end of the run.
SLOW_GROUPS = ("browser/shared", "browser", "test_", "models/duan", "models/fev1", "backend", "models")


def pytest_configure():
    gc.set_threshold(GC_THRESHOLD)


def get_group_name(item):
    """Return the xdist group: the test's file, except that one worker runs all tests of the shared browser server."""
    path = item.path.relative_to(Path(__file__).parent)
    if path.parts[0] == "browser":
        return "browser/shared server" if "server" in item.fixturenames else "browser/own server"
    return path.as_posix()


def pytest_collection_modifyitems(items):
    def get_priority(item):
        name = get_group_name(item)
        return next((index for index, prefix in enumerate(SLOW_GROUPS) if name.startswith(prefix)), len(SLOW_GROUPS))

    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group_name(item)))
    items.sort(key=get_priority)


def pytest_collection_finish():
    """Exclude the imported modules and the collected tests, which live until exit, from garbage collection."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """Other people's data, which is read from beside the checkout and never committed."""
    if not SHARED.is_dir():
        pytest.skip("the folder ../shared, with real cohorts and other systems' files, is absent")
    return SHARED


class SharedStatementCache(ScopedStatementCache):
    """SQLAlchemy's key starts with the engine's own dialect object. With its name instead, engines share entries."""

    def get(self, key, default=None):
        return super().get((key[0].name, *key[1:]), default)

    def __setitem__(self, key, value):
        super().__setitem__((key[0].name, *key[1:]), value)


@pytest.fixture(scope="session", autouse=True)
def _reduce_database_cost():
    """Compile each statement once, as a server does, and skip fsync. Other processes are not affected."""
    cache = SharedStatementCache(MAX_CACHED_STATEMENTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trajecta.db.database.ScopedStatementCache", lambda _: cache)
        patch.setattr("trajecta.db.database._SQLITE_PRAGMAS", (*_SQLITE_PRAGMAS, "synchronous=OFF"))
        yield


@pytest.fixture(scope="session")
def open_migrated_database(tmp_path_factory):
    """Return a function of Settings. On SQLite it copies a template, in a fraction of the time of the migrations."""
    template = open_database(Settings(data_dir=tmp_path_factory.mktemp("template"), database_url=None))
    template.close()

    def open_copy(settings):
        database = Database(settings)
        if database.is_sqlite:
            # copyfile keeps the permissions with which Database created the files.
            for suffix in ("", ".inbox"):
                shutil.copyfile(f"{template.url.database}{suffix}", f"{database.url.database}{suffix}")
        return database

    return open_copy
