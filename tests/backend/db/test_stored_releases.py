"""What any release has stored must open, whole, in this one, and its API operations and fields must remain."""

import csv
import functools
import gzip
import io
import json

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, NullPool, create_engine, func, insert, select

from harness import fhir
from tests.releases import store
from tests.support.files import import_file
from tests.support.records import get_values
from trajecta.audit.chain import get_key_path, verify_chain
from trajecta.db.database import get_database_url, open_database
from trajecta.fhir.codes import TEST_DATA_LABEL
from trajecta.operations.backup import restore_backup

DATABASES = sorted(path.name.removesuffix(".sqlite.gz") for path in store.RELEASES_DIRECTORY.glob("*.sqlite.gz"))
RELEASES = [name for name in DATABASES if "-" in name]
# Queues and heartbeats, which are empty in a clinic at rest.
TRANSIENT_TABLES = {"audit_inbox", "stale_patients", "workers", "worklist_pauses"}
QUANTILES = ("q025", "q50", "q975")


def read_stored(name):
    return gzip.decompress((store.RELEASES_DIRECTORY / f"{name}.gz").read_bytes())


def read_tables(engine):
    tables = MetaData()
    tables.reflect(engine)
    with engine.connect() as connection:
        return {
            table.name: [dict(row) for row in connection.execute(select(table).order_by(*table.primary_key)).mappings()]
            for table in tables.sorted_tables
            if table.name not in ("alembic_version", "backup")
        }


def assert_contains(actual, expected, path=""):
    """Every value in `expected` is in `actual`, which may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}/{key} is missing"
            assert_contains(actual[key], value, f"{path}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}/{index}")
    else:
        assert actual == expected, path


def assert_exports_match(api, exports):
    for dataset, text in exports.items():
        actual, expected = (
            list(csv.DictReader(io.StringIO(item))) for item in (api.get(f"/exports/{dataset}").text, text)
        )
        assert_contains(actual, expected, dataset)


def load_into_postgresql(url, database_format, rows_by_table):
    """Build the database as the release left it: the tables of `database_format`, with their rows and sequences."""
    engine, tables = create_engine(url), MetaData()
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "trajecta_migrations:.")
        command.upgrade(config, database_format)
        tables.reflect(connection)
        for table in tables.sorted_tables:
            if rows := rows_by_table.get(table.name):
                connection.execute(insert(table), rows)
                if (column := table.autoincrement_column) is not None:
                    sequence = func.pg_get_serial_sequence(table.name, column.name)
                    connection.execute(select(func.setval(sequence, func.max(column))))
    engine.dispose()


@pytest.fixture(scope="module")
def read_stored_tables(tmp_path_factory):
    @functools.cache
    def read_release_tables(name):
        (path := tmp_path_factory.mktemp("stored") / name).write_bytes(read_stored(f"{name}.sqlite"))
        return read_tables(create_engine(f"sqlite:///{path}", poolclass=NullPool))

    return read_release_tables


@pytest.fixture
def open_stored(settings, tmp_path, read_stored_tables):
    """Open a stored database by an upgrade in place or by a restore, and check that every row survived."""
    opened = []

    def open_by_route(name, route):
        backup = tmp_path / "backup"
        backup.write_bytes(read_stored(f"{name}.sqlite"))
        stored_rows = read_stored_tables(name)
        if route == "upgrade" and settings.database_url:
            load_into_postgresql(get_database_url(settings), name[:4], stored_rows)
        elif route == "upgrade":
            settings.data_dir.mkdir()
            backup.rename(settings.data_dir / "trajecta.sqlite")
        database, expected = open_database(settings), json.loads(read_stored(f"{name}.json"))
        opened.append(database)
        if route == "restore":
            restore_backup(database, backup)
        else:
            get_key_path(database).write_text(expected["audit_key"])
        rows = read_tables(database.engine)
        assert_contains(
            rows, {table: columns for table, columns in stored_rows.items() if table not in TRANSIENT_TABLES}
        )
        if name.startswith("0001"):
            assert {row["patient"] for row in rows["stale_patients"]} == {row["key"] for row in rows["patients"]}
        return database, expected, stored_rows

    yield open_by_route
    for database in opened:
        database.close()


def test_the_current_format_has_a_stored_database(database):
    with database.read() as connection:
        current = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
    assert current in {name[:4] for name in RELEASES}


@pytest.mark.both_databases
@pytest.mark.parametrize("route", ["upgrade", "restore"])
@pytest.mark.parametrize("name", RELEASES)
def test_a_stored_release_opens_whole(open_stored, settings, name, route):
    database, expected, stored_rows = open_stored(name, route)
    assert {table for table, rows in stored_rows.items() if not rows} <= TRANSIENT_TABLES
    api = store.create_client(database, expected["token"])

    for path, response in expected["responses"].items():
        actual = store.send_request(api, "GET", path)
        if path.startswith("/changes"):
            # Later rules may raise further flags.
            actual, response = actual["items"][: len(response["items"])], response["items"]
        assert_contains(actual, response, path)
    assert_exports_match(api, expected["exports"])
    for path, point in expected["forecasts"].items():
        forecast = store.send_request(api, "GET", path)["forecast"]
        assert forecast["source"] == "fit"
        assert [forecast["points"][0][q] for q in QUANTILES] == pytest.approx([point[q] for q in QUANTILES], rel=0.01)

    thresholds = {item["name"]: item["value"] for item in api.get("/thresholds").json()["thresholds"]}
    assert (thresholds["acute_drop_percent"], thresholds["psa_overdue_months"]) == (12, 14)
    for patient_id, (_, rule) in store.ACKNOWLEDGED.items():
        [row] = api.get("/worklist", params={"ids": patient_id}).json()["items"]
        assert {flag["rule"]: flag["acknowledged"] for flag in row["flags"]}[rule]

    # The saved mapping, the FHIR ledger and the merge still apply to new input.
    import_file(api, store.MAPPED_FILE.format(date="05/07/2021", inches=51), "heights_2021Q3.csv")
    assert get_values(api, "SIM-12/Zoë") == pytest.approx([127, 129.54])
    fhir.send_resources(
        api,
        store.FHIR_RESULT
        | {
            "meta": {"security": [TEST_DATA_LABEL]},
            "status": "corrected",
            "valueQuantity": {"value": 131, "code": "cm"},
        },
    )
    assert get_values(api, "SIM-FHIR") == [131]
    assert api.get("/patients/SIM-DUPLICATE").json()["patient_id"] == "SIM-EDITED"

    assert api.post("/sign-in", json=store.USER | {"name": "disabled"}).status_code == 401
    assert api.post("/sign-in", json=store.USER).is_success
    assert verify_chain(database).entry >= len(stored_rows["audit_entries"])


@pytest.mark.both_databases
@pytest.mark.parametrize("route", ["upgrade", "restore"])
def test_the_fits_and_records_of_the_first_release_open(open_stored, settings, route):
    database, expected, _ = open_stored("0001", route)
    api = store.create_client(database)
    assert_exports_match(api, expected["exports"])
    history = api.get("/observations/1").json()["history"]
    assert [[item["value"], item["status"], item["reason"]] for item in history] == expected["history"]
    assert [[item["id"], item["status"]] for item in api.get("/imports").json()["items"]] == expected["imports"]
    paths = [path for path in store.get_forecast_paths(api) if "model=" not in path]
    forecasts = [api.get(path).json()["forecast"] for path in paths]
    assert {forecast["source"] for forecast in forecasts} == {"fit"}
    medians = [forecast["points"][0]["q50"] for forecast in forecasts]
    assert medians == pytest.approx(list(expected["medians"].values()), rel=0.01)
    assert api.post("/sign-in", json=store.USER).is_success
    assert verify_chain(database).entry > 3


def list_schema_parts(schema, document, path, ancestors=()):
    """Yield the path of each field, type and enumeration value in `schema`, and of each required request field."""
    if (reference := schema.get("$ref")) and reference not in ancestors:
        target = document["components"]["schemas"][reference.rpartition("/")[2]]
        yield from list_schema_parts(target, document, path, (*ancestors, reference))
    if "type" in schema:
        yield f"{path} type={schema['type']}"
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} value={value}"
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        if name in schema.get("required", ()) and " request:" in path:
            yield f"{path}.{name} required"
        yield from list_schema_parts(field, document, f"{path}.{name}", ancestors)
    for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from list_schema_parts(option, document, path, ancestors)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from list_schema_parts(schema[key], document, f"{path}[]", ancestors)


def list_api_parts(document):
    for url, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"{method} {url} {operation['operationId']}"
            yield name
            for parameter in operation.get("parameters", ()):
                path = f"{name} {parameter['in']}:{parameter['name']}"
                yield from (path, f"{path} required") if parameter.get("required") else (path,)
                yield from list_schema_parts(parameter["schema"], document, path)
            for role, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in body.get("content", {}).items():
                    yield from list_schema_parts(content.get("schema", {}), document, f"{name} {role}:{media_type}")


def find_breaking_changes(released, current):
    """Parts of `released` that are gone, and inputs of its operations that have become required."""
    before, after = set(list_api_parts(released)), set(list_api_parts(current))
    removed = {part for part in before - after if not part.endswith(" required")}
    required = {part for part in after - before if part.endswith(" required") and " ".join(part.split()[:3]) in before}
    return sorted(removed | required)


def test_the_operations_and_fields_of_each_release_remain(api):
    current = api.get("http://testserver/openapi.json").json()
    for name in RELEASES:
        assert find_breaking_changes(json.loads(read_stored(f"{name}.openapi.json")), current) == [], name


def test_a_removed_operation_or_field_and_a_new_required_field_are_detected():
    released, changed = (json.loads(read_stored(f"{RELEASES[0]}.openapi.json")) for _ in range(2))
    del changed["paths"]["/api/v1/me"], changed["components"]["schemas"]["Token"]["properties"]["revoked_at"]
    changed["components"]["schemas"]["NewToken"]["required"].append("expires_at")
    changes = "\n".join(find_breaking_changes(released, changed))
    assert all(part in changes for part in ("get /api/v1/me read_me", ".revoked_at", ".expires_at required"))
