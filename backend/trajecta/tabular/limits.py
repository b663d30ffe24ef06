"""Size limits of an import, checked before its files are parsed."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from trajecta.core.errors import TooLargeError, TrajectaError

MAX_IMPORT_BYTES = 1_000_000_000
MAX_IMPORT_ROWS = 3_000_000
MAX_ROWS_PER_PATIENT = 100_000
MAX_COLUMNS = 16_384
MAX_LINE_LENGTH = 1_000_000

ZIP_SIGNATURE, XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def check_unpacked_size(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        size = path.stat().st_size
        if not path.is_file():
            raise TrajectaError(f"{path} is not a plain file, so it cannot be read more than once. Save it first.")
        total += _get_workbook_size(path) if read_signature(path) == ZIP_SIGNATURE else size
        if total > MAX_IMPORT_BYTES:
            sizes = f"{total / 1e6:,.0f} MB unpacked, and the limit is {MAX_IMPORT_BYTES / 1e6:,.0f} MB"
            raise TooLargeError(f"{path.name} brings the import to {sizes}. Split it into several imports.")
    return total


def _get_workbook_size(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise TrajectaError(f"{path.name} is an archive, but no .xlsx workbook. Unpack it, or save it as one.")
            return sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile, NotImplementedError:
        raise TrajectaError(f"{path.name} cannot be opened as a workbook: it is damaged or cut short.") from None
