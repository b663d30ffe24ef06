"""Combines the domains' routers into one that FastAPI serves with less work for each request."""

import copy
import functools
import inspect
from typing import Any

from fastapi import APIRouter
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.routing import BaseRoute


def combine_routers(*routers: APIRouter) -> APIRouter:
    """Matching a request against one router costs as much as against several dozen routes."""
    return APIRouter(routes=[_make_async(route) for router in routers for route in router.routes])


def _make_async(route: BaseRoute) -> BaseRoute:
    """FastAPI switches to a thread a second time to validate the result of a synchronous endpoint."""
    if not isinstance(route, APIRoute) or inspect.iscoroutinefunction(endpoint := route.endpoint):
        return route

    @functools.wraps(endpoint)
    async def call_endpoint(**arguments: Any) -> Any:
        return await run_in_threadpool(endpoint, **arguments)

    async_route = copy.copy(route)
    async_route.endpoint = call_endpoint
    return async_route
