"""Split, decode and read HL7 v2 messages in the ER7 encoding."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import hl7

from trajecta.core.errors import InvalidInputError, MalformedRequestError, build_input_error

MEDIA_TYPE = "x-application/hl7-v2+er7"
MAX_SEGMENTS = 5000
# The field separator, then the other four delimiters and, from version 2.7, the truncation character.
_HEADER = re.compile(rb"MSH(([!-/:-@\[-^`{-~])(?:(?!\2)[!-/:-@\[-^`{-~]){4,5})\2")
_CODEC_BY_CHARSET = {f"8859/{number}": f"iso8859-{number}" for number in (*range(2, 10), 15)}
# Senders that declare Latin-1 commonly use its Windows superset.
_CODEC_BY_CHARSET |= {"8859/1": "cp1252", "ISO-8859-1": "cp1252", "WINDOWS-1252": "cp1252"}
_CODEC_BY_CHARSET |= dict.fromkeys(("UNICODE UTF-8", "UTF-8", "UTF8", "UNICODE"), "utf-8")
_DEFAULT_CHARSETS = ("", "ASCII", "ISO IR6")
_TIMESTAMP = re.compile(r"(\d{4})(?:(\d\d)(?:(\d\d)(?:(\d\d)(?:(\d\d)(\d\d(?:\.\d{1,6})?)?)?)?)?)?([+-]\d\d)?(\d\d)?")
_EXPLICIT_NULL = '""'


@dataclass(frozen=True)
class Segment:
    """Field, repetition and component numbers start at 1."""

    parsed: hl7.Segment
    label: str  # for errors, such as "OBX 2"

    @property
    def name(self) -> str:
        return self.label[:3]

    def get_text(self, field: int, component: int = 1, subcomponent: int = 1, repetition: int = 1) -> str:
        """Return the unescaped text, or "" if it is absent or null."""
        if field >= len(self.parsed) or not any(self.parsed[field]):
            return ""
        try:
            text = str(self.parsed.extract_field(1, field, repetition, component, subcomponent)).strip()
        except IndexError:
            return ""
        return "" if text == _EXPLICIT_NULL else text

    def list_repetitions(self, field: int) -> range:
        return range(1, 1 + len(self.parsed(field))) if field < len(self.parsed) else range(0)

    def get_timestamp(self, field: int) -> str | None:
        """Return the field in ISO 8601, with the precision and time zone that it has."""
        if not (text := self.get_text(field)):
            return None
        if (match := _TIMESTAMP.fullmatch(text)) is None or bool(match[7]) != bool(match[8]):
            raise build_input_error(f"{self.label} field {field}", f"{text[:30]!r} is not a time such as 202403010930")
        year, month, day, hour, minute, second, zone_hours, zone_minutes = match.groups()
        date = "-".join(filter(None, (year, month, day)))
        zone = f"{zone_hours}:{zone_minutes}" if zone_hours else ""
        return f"{date}T{hour}:{minute or '00'}:{second or '00'}{zone}" if hour else date


def split_segments(content: bytes) -> list[bytes]:
    """A line feed ends a segment only in a message with no carriage return, since a text field can hold one."""
    content = content.removeprefix(b"\xef\xbb\xbf").strip(b"\x0b\x1c \t\r\n")
    lines = [line.lstrip(b"\n") for line in content.split(b"\r" if b"\r" in content else b"\n")]
    header = _HEADER.match(lines[0])
    if header is None or len(set(header[1])) < len(header[1]):
        if lines[0].startswith((b"FHS", b"BHS")):
            raise MalformedRequestError(
                "Batches (FHS or BHS) are not supported, and nothing was stored. Send each message by itself."
            )
        raise MalformedRequestError("The message must begin with an MSH segment that has valid delimiters.")
    return [line for line in lines if line.strip()]


def has_misplaced_segment(lines: list[bytes]) -> bool:
    """Such a segment would be skipped, so that its result is lost or the next ones go to the previous patient."""
    name = rb"(MSH|PID|MRG|ORC|OBR|OBX)" + re.escape(lines[0][3:4])
    pattern = re.compile(rb"(^(?!%b)|\n)[\x00-\x20]*(?i:%b)" % (name, name))
    return any(map(pattern.search, lines))


def split_by_patient(lines: list[bytes]) -> Iterator[bytes]:
    """Yield a message for each PID segment, with the segments that precede the first."""
    starts = [index for index, line in enumerate(lines) if line.startswith(b"PID")] or [len(lines)]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        yield b"\r".join(lines[: starts[0]] + lines[start:end])


def find_codec(content: bytes) -> str:
    """Return the codec of MSH-18. With no character set or ASCII, it is UTF-8 if that is valid."""
    fields = content.partition(b"\r")[0].split(content[3:4])
    charset = fields[17].split(content[5:6])[0].decode("latin-1").strip().upper() if len(fields) > 17 else ""
    if charset in _DEFAULT_CHARSETS:
        try:
            _expand_escapes(content).decode()
        except UnicodeDecodeError:
            return "cp1252"
        return "utf-8"
    if charset not in _CODEC_BY_CHARSET:
        raise build_input_error(
            "MSH field 18", f"the character set {charset[:30]!r} is not supported. Use UNICODE UTF-8"
        )
    return _CODEC_BY_CHARSET[charset]


def _expand_escapes(content: bytes) -> bytes:
    """Drop highlighting, and expand the hexadecimal escapes of non-ASCII bytes, which python-hl7 reads as Latin-1."""
    escape, start = re.escape(content[6:7]), content.index(content[3:4], 4)

    def expand_escape(match: re.Match[bytes]) -> bytes:
        if re.fullmatch(rb"X([89A-Fa-f][0-9A-Fa-f])+", match[1]):
            return bytes.fromhex(match[1][1:].decode())
        return b"" if match[1] in (b"H", b"N") else match[0]

    return content[:start] + re.sub(escape + rb"([\w.+-]+)" + escape, expand_escape, content[start:])


def decode_message(content: bytes) -> str:
    codec = find_codec(content)
    try:
        return _expand_escapes(content).decode(codec)
    except UnicodeDecodeError:
        raise build_input_error("MSH field 18", f"the message has bytes that are not valid in {codec}") from None


def decode_leniently(content: bytes) -> str:
    """For display and for the header, where an invalid byte must not hide the rest."""
    try:
        return content.decode(find_codec(content), errors="replace")
    except InvalidInputError:
        return content.decode("latin-1")


def parse_segments(text: str) -> list[Segment]:
    counts: Counter[str] = Counter()
    segments = []
    for parsed in hl7.parse(text):
        counts[name := str(parsed[0])[:3]] += 1
        segments.append(Segment(parsed, f"{name:<3} {counts[name]}"))
    return segments
