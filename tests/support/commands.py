"""The `trajecta` command in this process, without the two seconds that a new one spends on imports."""

import contextlib
import io
import os
import tempfile
from subprocess import CompletedProcess
from unittest.mock import patch

from harness.service import build_environment
from trajecta.cli import main


def invoke_trajecta(settings, *arguments, check=True):
    """As `run_trajecta`, which each command still needs in one test: only a new process reveals a missing import."""
    command, exit_status = ["trajecta", *map(str, arguments)], 0
    with (
        patch("sys.argv", command),
        patch("os.umask"),
        patch.dict(os.environ, build_environment(settings)),
        tempfile.TemporaryFile("w+") as output_file,  # `export` writes to the file descriptor
        contextlib.redirect_stdout(output_file),
        contextlib.redirect_stderr(io.StringIO()) as error_buffer,
    ):
        try:
            main()
        except SystemExit as error:
            exit_status = error.code or 0
        output_file.seek(0)
        stdout, stderr = output_file.read(), error_buffer.getvalue()
    if isinstance(exit_status, str):
        exit_status, stderr = 1, f"{stderr}{exit_status}\n"
    assert not check or exit_status == 0, stderr
    return CompletedProcess(command, exit_status, stdout, stderr)
