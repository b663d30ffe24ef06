import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.fhir import SERVER, build_bundle, post_bundle
from tests.support.records import list_patient_ids
from trajecta.auth import middleware, service
from trajecta.auth.repository import revoke_credential
from trajecta.core.errors import AuthenticationError, RateLimitError
from trajecta.core.settings import Settings
from trajecta.fhir.schemas import MAX_ENTRIES
from trajecta.visits.schemas import MAX_BULK_VISITS
from trajecta.web import concurrency, limits

JSON_HEADERS = {"Content-Type": "application/json"}


def run_in_new_loop(coroutine):
    """Run `coroutine` in a new thread: after a browser test, Playwright's event loop occupies this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


@pytest.fixture
def settings(tmp_path):
    sizes = {"largest_body_mb": 1, "largest_bundle_mb": 2, "largest_upload_mb": 3}
    return Settings(data_dir=tmp_path / "data", requests_per_second=2, **sizes)


def test_each_kind_of_body_has_its_own_limit(api, create_client):
    def build_padded_body(megabytes):
        return b'{"patient_id": "P1"}'.ljust(int(megabytes * limits.MEGABYTE))

    def upload_file(megabytes):
        text = "patient_id,age_years,height_cm,note\n" + f"P1,8,120,{'x' * 990}\n" * int(megabytes * 1000)
        return api.post("/imports", files={"file": ("visits.csv", text)})

    declared, streamed = (
        api.post("/patients", content=body, headers=JSON_HEADERS)
        for body in (build_padded_body(1.1), [build_padded_body(1.1)])
    )
    assert "Content-Length" not in streamed.request.headers
    for response in (declared, streamed):
        assert (response.status_code, response.headers["Content-Type"]) == (413, "application/problem+json")
        assert "limit of 1 MB" in response.json()["detail"]
    assert list_patient_ids(api) == []
    assert api.post("/patients", content=build_padded_body(1), headers=JSON_HEADERS).status_code == 201
    assert post_bundle(api, build_bundle() | {"id": "x" * 1_500_000}).status_code == 200
    assert post_bundle(api, build_bundle() | {"id": "x" * 2_000_000}).json()["issue"][0]["code"] == "too-long"
    assert (upload_file(2.5).status_code, upload_file(3.1).status_code) == (201, 413)
    assert api.post("/visits", json={"visits": [{}] * (MAX_BULK_VISITS + 1)}).status_code == 413
    too_many = post_bundle(api, build_bundle() | {"entry": ["x" * 12] * (MAX_ENTRIES + 1)})
    assert too_many.status_code == 413 and "100,001 entries" in too_many.text
    assert post_bundle(api, build_bundle() | {"entry": [{}] * (MAX_ENTRIES + 1)}).status_code == 413
    assert create_client(None).post("/sign-in", content=build_padded_body(0.1), headers=JSON_HEADERS).status_code == 413


def test_rate_limit_is_per_caller(api, create_client, monkeypatch):
    start = float(round(time.time()))
    monkeypatch.setattr(time, "time", lambda: start)
    assert [api.get("/me").status_code for _ in range(21)] == [200] * 20 + [429]
    throttled = api.get(f"{SERVER}/fhir/Patient")
    assert (throttled.headers["Retry-After"], throttled.json()["issue"][0]["code"]) == ("10", "throttled")
    assert create_client("viewer").get("/me").status_code == 200
    monkeypatch.setattr(time, "time", lambda: start + 9.9)
    assert api.get("/me").status_code == 429
    monkeypatch.setattr(time, "time", lambda: start + 10.1)
    assert [api.get("/me").status_code for _ in range(21)] == [200] * 20 + [429]


def test_slots_are_fifo_and_slow_requests_release_them(monkeypatch):
    async def run_concurrently(wait_for_exit):
        running, entered = set(), []

        async def run_request(number):
            async with concurrency.acquire_request_slot(2, is_write=False):
                running.add(number)
                entered.append((number, len(running)))
                await wait_for_exit()
                running.remove(number)

        await asyncio.wait_for(asyncio.gather(*map(run_request, range(9))), 60)
        return entered

    async def run_scenarios():
        slow = await run_concurrently(asyncio.Barrier(9).wait)
        monkeypatch.setattr(concurrency, "MAX_SLOT_SECONDS", 60)
        return slow, await run_concurrently(lambda: asyncio.sleep(0))

    slow, quick = run_in_new_loop(run_scenarios())
    assert slow[-1] == (8, 9)
    assert [number for number, _ in quick] == list(range(9))
    assert max(running_count for _, running_count in quick) == 2


def test_read_overtakes_a_burst_of_writes_and_every_write_runs(monkeypatch):
    monkeypatch.setattr(concurrency, "MAX_SLOT_SECONDS", 60)
    entered = []

    async def run_request(number):
        async with concurrency.acquire_request_slot(2, is_write=number != "read"):
            entered.append(number)
            await asyncio.sleep(0)

    async def run_burst():
        await asyncio.wait_for(asyncio.gather(*map(run_request, [*range(40), "read"])), 60)

    run_in_new_loop(run_burst())
    assert entered.index("read") == concurrency.MAX_ADMITTED_WRITES
    assert [number for number in entered if number != "read"] == list(range(40))


def test_queued_requests_share_a_token_lookup_but_a_later_one_sees_the_revocation(api, database, monkeypatch):
    monkeypatch.setattr(concurrency, "MAX_SLOT_SECONDS", 60)
    callers, authenticate_secret = [], middleware.authenticate_secret

    def record_lookup(connection, secret):
        callers.append(authenticate_secret(connection, secret))
        return callers[-1]

    async def send_requests(count):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api.app), headers=dict(api.headers)) as client:
            responses = await asyncio.gather(*(client.get(f"{api.base_url}me") for _ in range(count)))
        return [response.status_code for response in responses]

    monkeypatch.setattr(middleware, "authenticate_secret", record_lookup)
    assert run_in_new_loop(send_requests(20)) == [200] * 20
    assert len(callers) < 10
    with database.write() as connection:
        revoke_credential(connection, callers[0].credential_id)
    assert run_in_new_loop(send_requests(20)) == [401] * 20


def test_concurrent_sign_ins_do_not_block_authenticated_requests(api, monkeypatch):
    may_finish = threading.Event()

    def block_sign_in(*_):
        may_finish.wait()
        raise AuthenticationError("The name or the password is wrong.")

    async def run_concurrently():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api.app), base_url=str(api.base_url)) as client:
            attempts = [client.post("/sign-in", json={"name": "x", "password": "y"}) for _ in range(60)]
            pending = asyncio.gather(*attempts)
            await asyncio.sleep(0.3)
            try:
                me = await asyncio.wait_for(client.get("/me", headers=dict(api.headers)), 20)
            finally:
                may_finish.set()
            return me.status_code, {response.status_code for response in await pending}

    monkeypatch.setattr(service, "sign_in", block_sign_in)
    assert run_in_new_loop(run_concurrently()) == (200, {401})


def test_default_rate_limit_allows_100_requests_per_second(monkeypatch):
    limiter = limits.RateLimiter(Settings().requests_per_second)
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    for _ in range(60_000):
        clock[0] += 0.01
        limiter.count_request("token")
    with pytest.raises(RateLimitError):
        for _ in range(10_000):
            limiter.count_request("token")


def test_infinite_rate_is_no_limit():
    limiter = limits.RateLimiter(math.inf)
    for _ in range(5000):
        limiter.count_request("token")
    assert limiter.strategy.test(limiter.limit, "token")
