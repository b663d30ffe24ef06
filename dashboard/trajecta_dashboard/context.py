"""What a page or a callback knows about its request: the API client, the user, the catalogue and the URL."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from trajecta_dashboard.api_client import ApiClient, ApiError, Json, build_url

ROLES = ("viewer", "clinician", "admin")


@dataclass(frozen=True)
class UserContext:
    api: ApiClient

    @cached_property
    def user(self) -> Json:
        return self.api.get_json("me")

    @cached_property
    def catalogue(self) -> Json:
        return self.api.get_json("catalogue")

    @cached_property
    def measures(self) -> dict[str, Json]:
        return {
            measure["name"]: measure for measure in (*self.catalogue["measures"], *self.catalogue["derived_measures"])
        }

    @cached_property
    def programmes(self) -> dict[str, Json]:
        return {programme["name"]: programme for programme in self.catalogue["programmes"]}

    @property
    def has_all_patients(self) -> bool:
        return not (self.user["centres"] or self.user["programmes"])

    def require_all_patients(self) -> None:
        if not self.has_all_patients:
            raise ApiError(403, "This applies to all centres and programmes, so it needs an admin who has all of them.")

    def has_role(self, role: str) -> bool:
        """Decide which controls to show. The API enforces the role."""
        return ROLES.index(self.user["role"]) >= ROLES.index(role)

    def require_role(self, role: str) -> None:
        if not self.has_role(role):
            raise ApiError(403, f"This needs the {role} role, and you have the {self.user['role']} role.")


@dataclass(frozen=True)
class PageRequest(UserContext):
    segments: tuple[str, ...] = ()  # of the URL's path, decoded
    query: Mapping[str, str] = field(default_factory=dict)
    # View state that must stay out of the URL, such as search text. It is held in the browser tab's memory.
    tab_state: Mapping[str, Json] = field(default_factory=dict)

    def build_url(self, **changes: Any) -> str:
        """Return this page's URL with changes applied to its query. None removes a parameter."""
        return build_url(*self.segments, **{**self.query, **changes})
