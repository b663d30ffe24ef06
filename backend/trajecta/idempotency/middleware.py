"""`Idempotency-Key` on every POST: a repeated request receives the stored response and changes nothing."""

import copy
import datetime
import functools
import hashlib
import hmac
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json
from sqlalchemy import Connection, bindparam, delete, insert, select, update
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData

from trajecta.auth.middleware import get_request_secret
from trajecta.core.errors import ConflictError, build_input_error
from trajecta.db.base import get_utc_now
from trajecta.db.database import WRITE_LOCK_TIMEOUT_SECONDS, Database
from trajecta.db.policies import find_hidden_keys
from trajecta.db.scope import get_scope
from trajecta.idempotency.tables import idempotency_keys as keys

KEY_TTL = datetime.timedelta(hours=24)
REPLAYED_HEADER = "Idempotent-Replayed"
# Responses of routes with this tag can contain a secret, so only the key is stored.
SECRET_TAG = "access"
# These routes process whole files between or after their writes, and must not hold the write lock meanwhile.
MULTI_TRANSACTION_PATHS = ("/imports", "/erasures")

_KEY_DESCRIPTION = "Any unique text. For 24 hours, the same request with this key receives the stored response."
_KEY_HEADER = Header(min_length=1, max_length=255, alias="Idempotency-Key", description=_KEY_DESCRIPTION)
_Key = Annotated[str | None, _KEY_HEADER]

_SELECT_CLAIM_TIME = select(keys.c.at).where(keys.c.key_hash == bindparam("hash"))
_INSERT_KEY = insert(keys)
# Skipping the rows that another transaction is deleting keeps concurrent writers from waiting for each other.
_EXPIRED_KEYS = select(keys.c.key_hash).where(keys.c.at < bindparam("expiry")).with_for_update(skip_locked=True)
_DELETE_EXPIRED = delete(keys).where(keys.c.key_hash.in_(_EXPIRED_KEYS))


@dataclass(frozen=True)
class _KeyedRequest:
    key_hash: str
    request_hash: str
    response: Response
    read_keys: set[int]  # of patients; the audit middleware adds to it while the route runs


async def _parse_keyed_request(request: Request, response: Response, key: _Key = None) -> _KeyedRequest | None:
    if key is None or not hasattr(request.state, "caller"):
        return None
    # A multipart boundary differs between retries, so hash the parts instead of the body.
    is_form = request.headers.get("Content-Type", "").startswith(("multipart/", "application/x-www-form"))
    content = await run_in_threadpool(_hash_form, await request.form()) if is_form else await request.body()
    secret = get_request_secret(request).encode()
    url = repr((request.scope["path"], request.scope["query_string"])).encode()
    # A response is not replayed to a caller whose scope has changed since.
    url += repr(scope).encode() if (scope := request.state.caller.scope).is_restricted else b""
    key_hash, request_hash = (hmac.digest(secret, text, "sha256").hex() for text in (key.encode(), url + content))
    return _KeyedRequest(key_hash, request_hash, response, request.state.read_keys)


def _hash_form(form: FormData) -> bytes:
    parts = []
    for name, part in form.multi_items():
        if isinstance(part, str):
            parts.append((name, part))
        else:
            parts.append((name, hashlib.file_digest(cast(Any, part.file), "sha256").hexdigest()))
            part.file.seek(0)
    return repr(parts).encode()


class _DuplicateKeyError(Exception):
    """Another request has already claimed this key."""


class _KeyedDatabase(Database):
    """Claims the key in the route's first transaction, and leaves the last one open to store the response atomically.

    The open transaction is committed at the route's next read() or write(), so that a route that has several steps or
    waits for a job does not hold the write lock.
    """

    def __init__(self, database: Database, request: _KeyedRequest, commits_each_write: bool) -> None:
        vars(self).update(vars(database))
        self.request, self.commits_each_write = request, commits_each_write
        self.transaction = ExitStack()
        self.open_connection: Connection | None = None
        self.has_claimed_key = False

    def commit(self) -> None:
        self.open_connection = None
        self.transaction.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        self.commit()
        with super().read() as connection:
            yield connection

    @contextmanager
    def write(
        self, timeout_seconds: float = WRITE_LOCK_TIMEOUT_SECONDS, lock_names: Collection[str] | None = None
    ) -> Iterator[Connection]:
        self.commit()
        # A concurrent request with the same key waits, and then finds the key claimed.
        lock_names = None if lock_names is None else [*lock_names, self.request.key_hash]
        with ExitStack() as transaction:
            connection = transaction.enter_context(super().write(timeout_seconds, lock_names))
            if not self.has_claimed_key:
                _claim_key(connection, self.request)
            yield connection
            self.has_claimed_key, self.open_connection, self.transaction = True, connection, transaction.pop_all()
        if self.commits_each_write:
            self.commit()


def _claim_key(connection: Connection, request: _KeyedRequest) -> None:
    parameters = {"hash": request.key_hash, "expiry": get_utc_now() - KEY_TTL}
    if (claimed_at := connection.scalar(_SELECT_CLAIM_TIME, parameters)) is not None:
        if claimed_at >= get_utc_now() - KEY_TTL:
            raise _DuplicateKeyError
        connection.execute(delete(keys).where(keys.c.key_hash == request.key_hash))
    connection.execute(_DELETE_EXPIRED, parameters)
    row = {"key_hash": request.key_hash, "request_hash": request.request_hash, "at": get_utc_now()}
    connection.execute(_INSERT_KEY, row)


def _load_stored_response(database: Database, request: _KeyedRequest) -> Response | None:
    with database.read() as connection:
        query = select(keys).where(keys.c.key_hash == request.key_hash, keys.c.at >= get_utc_now() - KEY_TTL)
        stored = connection.execute(query).first()
        shows_hidden_patient = stored and find_hidden_keys(connection, stored.patients or ())
    if stored is None:
        return None
    if stored.request_hash != request.request_hash:
        raise build_input_error("Idempotency-Key", "was already used for a different request")
    if stored.status is None or shows_hidden_patient:
        reason = "It is still running, or its answer was not kept: an answer that can hold a secret never is."
        raise ConflictError(f"The request with this Idempotency-Key was already accepted. {reason}")
    return Response(stored.body, stored.status, stored.headers | {REPLAYED_HEADER: "true"})


def _build_response(result: Any, route: APIRoute, route_response: Response) -> Response:
    if isinstance(result, Response):
        return result
    status = route_response.status_code or route.status_code or 200
    response = Response(None if status == 204 else to_json(result), status, media_type="application/json")
    response.raw_headers += route_response.raw_headers
    return response


def _execute_once(route: APIRoute, request: _KeyedRequest, database: Database, run: Callable[[Database], Any]) -> Any:
    if stored := _load_stored_response(database, request):
        return stored
    keyed_database = _KeyedDatabase(database, request, route.path.startswith(MULTI_TRANSACTION_PATHS))
    matches_key = keys.c.key_hash == request.key_hash
    try:
        with ExitStack() as stack:
            stack.push(lambda *error: keyed_database.transaction.__exit__(*error))
            response = _build_response(run(keyed_database), route, request.response)
            if keyed_database.has_claimed_key and SECRET_TAG not in route.tags:
                columns = {"status": response.status_code, "headers": dict(response.headers), "body": response.body}
                columns["patients"] = sorted(request.read_keys) if get_scope().is_restricted else None
                connection = keyed_database.open_connection or stack.enter_context(database.write())
                connection.execute(update(keys).where(matches_key).values(columns))
    except _DuplicateKeyError:
        return _load_stored_response(database, request)
    except Exception:
        # After a failure between two transactions, release the key for a retry.
        if keyed_database.has_claimed_key and keyed_database.open_connection is None:
            with database.write() as connection:
                connection.execute(delete(keys).where(matches_key))
        raise
    return response


def _wrap_route(route: APIRoute) -> APIRoute:
    endpoint = route.endpoint
    assert not inspect.iscoroutinefunction(endpoint), "endpoint must be synchronous: a transaction is per thread"

    @functools.wraps(endpoint)
    def call_endpoint(*, idempotency: _KeyedRequest | None, **arguments: Any) -> Any:
        if idempotency is None or "database" not in arguments:
            return endpoint(**arguments)
        database = arguments.pop("database")
        return _execute_once(route, idempotency, database, lambda keyed: endpoint(**arguments, database=keyed))

    signature = inspect.signature(endpoint, eval_str=True)
    parameter = inspect.Parameter("idempotency", inspect.Parameter.KEYWORD_ONLY, default=Depends(_parse_keyed_request))
    cast(Any, call_endpoint).__signature__ = signature.replace(parameters=[*signature.parameters.values(), parameter])
    keyed_route = copy.copy(route)
    keyed_route.endpoint = call_endpoint
    return keyed_route


def add_idempotency_keys(router: APIRouter) -> APIRouter:
    """Return a copy of `router`. Its POST routes must access the database through a parameter named `database`."""
    keyed_router = copy.copy(router)
    keyed_router.routes = list(router.routes)
    for index, route in enumerate(router.routes):
        # sign_in is safe to repeat.
        if isinstance(route, APIRoute) and route.methods == {"POST"} and route.name != "sign_in":
            keyed_router.routes[index] = _wrap_route(route)
    return keyed_router
