"""Route dependencies that require a role."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from trajecta.auth.roles import Caller, Role
from trajecta.core.errors import AuthorizationError
from trajecta.db.scope import replace_scope
from trajecta.db.scope_compiler import NEEDS_UNRESTRICTED_SCOPE

# Emergency access applies only to a route whose path has one of these, so it affects no list, count or report.
_SINGLE_PATIENT_PARAMETERS = frozenset(
    {"patient_id", "patient_key", "visit_id", "observation_id", "event_id", "note_id", "acknowledgement_id"}
)


@dataclass(frozen=True)
class _RoleRequirement:
    role: Role
    needs_unrestricted_scope: bool = False

    async def __call__(self, request: Request) -> Caller:
        caller: Caller = request.state.caller
        caller.require_role(self.role)
        if self.needs_unrestricted_scope and caller.scope.is_restricted:
            raise AuthorizationError(NEEDS_UNRESTRICTED_SCOPE)
        allows_emergency = self.role is not Role.ADMIN and not _SINGLE_PATIENT_PARAMETERS.isdisjoint(
            request.path_params
        )
        # AuthMiddleware restores the scope. A dependency with `yield` would cost each request more CPU time.
        replace_scope(caller.scope._replace(emergency_keys=caller.emergency_keys if allows_emergency else ()))
        return caller


Viewer = Annotated[Caller, Depends(_RoleRequirement(Role.VIEWER))]
Clinician = Annotated[Caller, Depends(_RoleRequirement(Role.CLINICIAN))]
Admin = Annotated[Caller, Depends(_RoleRequirement(Role.ADMIN))]
UnrestrictedAdmin = Annotated[Caller, Depends(_RoleRequirement(Role.ADMIN, needs_unrestricted_scope=True))]


async def require_declared_role(request: Request) -> None:
    """Deny access to a route that declares no role."""
    dependencies = request.scope["route"].dependant.dependencies
    has_role = any(isinstance(dependency.call, _RoleRequirement) for dependency in dependencies)
    if hasattr(request.state, "caller") and not has_role:
        raise AuthorizationError("This route does not say which role may use it.")
