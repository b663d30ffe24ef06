"""Receive a message: file it or queue it in one transaction, and acknowledge it after the commit."""

import contextlib
from collections.abc import Sequence

import hl7
import structlog
from hl7.ack import AckError
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from trajecta.core.errors import InvalidInputError, MalformedRequestError, TrajectaError
from trajecta.db.database import Database, is_outage
from trajecta.db.scope import AccessScope, use_scope
from trajecta.hl7 import encoding
from trajecta.hl7.filing import NO_CENTRE, Remark, describe_sender, file_message
from trajecta.hl7.patients import list_identifier_values
from trajecta.message_queue import repository as queue
from trajecta.patients.erased_ids import find_erased_ids

MAX_REMARKS = 20
# HL7 table 0357
_ACCEPTED, _SEQUENCE_ERROR, _UNSUPPORTED_TYPE, _APPLICATION_ERROR = 0, 100, 200, 207
_DEFAULT_HEADER = b"MSH|^~\\&||||||||||2.5.1"

log = structlog.get_logger(__name__)


def receive_message(database: Database, content: bytes, actor: str) -> bytes:
    """Return the ACK. Each patient's part of the message is stored whole, or else queued."""
    try:
        lines = encoding.split_segments(content)
    except MalformedRequestError as error:
        return build_rejection(b"", str(error), _SEQUENCE_ERROR)
    header = _parse_header(lines[0])
    if any(line.startswith(b"MSH") for line in lines[1:]):
        return build_rejection(content, "There are several MSH segments. Send one message at a time.", _SEQUENCE_ERROR)
    if len(lines) > encoding.MAX_SEGMENTS:
        return build_rejection(content, f"The message has more than {encoding.MAX_SEGMENTS:,} segments.")
    if encoding.has_misplaced_segment(lines):
        reason = "Each segment must begin with its name in capitals, directly after a carriage return."
        return build_rejection(content, reason, _SEQUENCE_ERROR)
    if encoding.Segment(header[0], "MSH").get_text(9) not in ("ORU", "ADT"):
        return build_rejection(content, "Only ORU and ADT messages are supported.", _UNSUPPORTED_TYPE)
    with database.write() as connection:
        remarks = [
            item for part in encoding.split_by_patient(lines) for item in _file_or_queue(connection, part, actor)
        ]
    return _build_ack(header, "E" if any(remark.severity == "E" for remark in remarks) else "A", remarks)


def _try_filing(connection: Connection, content: bytes, actor: str, skips_invalid: bool = False) -> list[Remark]:
    """Return the warnings, or only an error if nothing was stored."""
    try:
        with connection.begin_nested():
            remarks = file_message(
                connection, encoding.parse_segments(encoding.decode_message(content)), actor, skips_invalid
            )
    except InvalidInputError as error:
        return [Remark("E", str(InvalidInputError(error.issues[:MAX_REMARKS])))]
    except TrajectaError as error:
        return [Remark("E", str(error))]
    except IntegrityError:
        return [Remark("E", "An identifier in the message is not available to this sender.")]
    except Exception as error:
        if is_outage(error):
            raise
        # A sender repeats a rejected message, which would block those behind it.
        log.exception("HL7 message failed")
        return [Remark("E", "Something went wrong on the server. The log says where.")]
    queue.dequeue_content(connection, content)
    return remarks


def _file_or_queue(connection: Connection, content: bytes, actor: str) -> list[Remark]:
    remarks = _try_filing(connection, content, actor)
    if not (NO_CENTRE in remarks or (remarks and remarks[0].severity == "E")):
        return remarks
    header, *segments = encoding.parse_segments(encoding.decode_leniently(content))
    patient_ids = list_identifier_values(segments)
    if NO_CENTRE in remarks:
        _enqueue_failure(connection, content, header, patient_ids, NO_CENTRE.text, actor)
        return remarks
    # Queueing would store an erased patient's data again.
    is_queued = not find_erased_ids(connection, list(patient_ids)) and _enqueue_failure(
        connection, content, header, patient_ids, remarks[0].text, actor
    )
    outcome = "It waits in Trajecta's queue." if is_queued else "It was not kept."
    return [Remark("E", f"{remarks[0].text.rstrip('.')}. {outcome}")]


def _enqueue_failure(
    connection: Connection, content: bytes, header: encoding.Segment, patient_ids: set[str], error: str, actor: str
) -> bool:
    labels = {"sender": describe_sender(header), "control_id": header.get_text(10)}
    labels["message_type"] = f"{header.get_text(9)}^{header.get_text(9, 2)}".strip("^")
    labels = {name: replace_unprintable(text[:200]) for name, text in labels.items()}
    return queue.enqueue_message(connection, content, patient_ids, replace_unprintable(error), actor=actor, **labels)


def replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


def replay_message(connection: Connection, message_id: int, actor: str, skips_invalid: bool) -> list[Remark]:
    """File a queued message within its sender's scope. If it fails again, it stays with the new error."""
    row, content = queue.load_message(connection, message_id)
    with use_scope(AccessScope.from_json(row.scope)):
        remarks = _try_filing(connection, content, actor, skips_invalid)
        if remarks and remarks[0].severity == "E":
            queue.enqueue_message(connection, content, (), replace_unprintable(remarks[0].text))
    return remarks


def build_rejection(content: bytes, reason: str, error_code: int = _APPLICATION_ERROR) -> bytes:
    """Return the ACK of a message that was neither stored nor queued."""
    header = _DEFAULT_HEADER
    with contextlib.suppress(MalformedRequestError):
        header = encoding.split_segments(content)[0]
    return _build_ack(_parse_header(header), "R", [Remark("E", reason)], error_code)


def _parse_header(line: bytes) -> hl7.Message:
    """Latin-1 keeps each byte, whatever the message's character set."""
    return hl7.parse(line.decode("latin-1"))


def _build_ack(
    header: hl7.Message, outcome: str, remarks: Sequence[Remark], error_code: int = _APPLICATION_ERROR
) -> bytes:
    """`outcome` is the second letter of MSA-1. The header's fields are echoed byte for byte, and the rest is ASCII."""
    # A sender that asks for an accept acknowledgement gets that, after the same commit.
    wants_commit_ack = encoding.Segment(header[0], "MSH").get_text(15).upper() in ("AL", "SU", "ER")
    ranked = sorted(remarks, key=lambda remark: "EWI".index(remark.severity))[:MAX_REMARKS]
    errors = [
        AckError(code=error_code if severity == "E" else _ACCEPTED, severity=severity, text=ascii_text)
        for severity, text in ranked
        for ascii_text in [text[:1000].encode("ascii", "replace").decode()]
    ]
    return f"{header.create_ack(('C' if wants_commit_ack else 'A') + outcome, error=errors)}".encode("latin-1")
