import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from trajecta.web.dependencies import MAX_ID
from trajecta.web.schemas import Body, Integer, ProgrammeName

DEFAULT_DIGEST_MINUTES = 60
DestinationKind = Literal["webhook", "email"]
MinSeverity = Literal["urgent", "review"]


class NewDestination(Body):
    name: str
    kind: DestinationKind
    address: str = Field(max_length=2000, description="An https URL, or one e-mail address.")
    centres: list[str] = Field(default=[], description="Whose patients' alerts it may receive. By default all.")
    programmes: list[ProgrammeName] = Field(default=[], description="Likewise.")
    user_name: str | None = Field(
        default=None,
        description="The only user who may subscribe. By default, anyone who has all of its centres and programmes.",
    )


class Destination(BaseModel):
    id: int
    name: str
    kind: DestinationKind
    address: str | None = Field(description="A URL may hold a credential, so only an admin of all centres sees it.")
    centres: list[str] = Field(description="Empty means all.")
    programmes: list[str] = Field(description="Empty means all.")
    user_name: str | None
    can_subscribe: bool = Field(description="Whether you may subscribe to it.")


class CreatedDestination(Destination):
    secret: str | None = Field(description="Verifies a webhook's signature. It is returned only once.")


class NewSubscription(Body):
    destination_id: Annotated[Integer, Field(ge=1, le=MAX_ID)]
    programme: ProgrammeName | None = Field(default=None, description="By default all.")
    min_severity: MinSeverity = "review"
    digest_minutes: Annotated[int, Field(ge=1, le=24 * 60, strict=True)] | None = Field(
        default=None,
        description=f"The minimum interval between e-mails with no urgent flag. By default {DEFAULT_DIGEST_MINUTES}.",
    )


class Subscription(BaseModel):
    id: int
    owner: str
    has_access: bool = Field(
        description="False if the owner is disabled, revoked or expired, or has none of the destination's patients. "
        "Nothing is sent then."
    )
    destination_id: int
    destination_name: str
    centres: list[str] = Field(description="Those that the owner and the destination share. Empty means all.")
    programmes: list[str] = Field(description="Likewise, and only `programme` if that is set.")
    programme: str | None
    min_severity: MinSeverity
    digest_minutes: int | None
    last_sent_at: datetime.datetime | None
    failing_count: int = Field(description="The number of alerts that wait for a retry.")
    failing_since: datetime.datetime | None = Field(description="When the oldest of them was raised.")
    next_attempt_at: datetime.datetime | None
    error: str | None
