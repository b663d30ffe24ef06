import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from trajecta.core.errors import TrajectaError
from trajecta.db.database import open_database
from trajecta.schema import metadata


@pytest.mark.both_databases
def test_the_migrations_build_the_tables_that_the_code_uses(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.both_databases
def test_a_database_from_a_newer_release_is_refused(database, settings):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TrajectaError, match="newer release"):
        open_database(settings)
