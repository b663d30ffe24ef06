from pydantic import Field

from trajecta.web.schemas import Body


class Erasure(Body):
    patient_id: str
    confirm_patient_id: str = Field(description="The same id again.")


class ErasedId(Body):
    patient_id: str
