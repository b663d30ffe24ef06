"""The `trajecta` command. Commands use lazy imports to reduce startup time."""

import atexit
import gc
import os
import sys

import click

# The matrices are small: more BLAS threads only slow startup and compete with Stan for cores. OpenBLAS reads this when
# NumPy is imported, which loading the programmes does.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from trajecta.cli import access, files, forecast, operations, serve, validate
from trajecta.core.errors import EncodingError, TrajectaError
from trajecta.core.processes import GC_THRESHOLD

# Not in main(), so that they apply to the fork server and the process pools too, which import this module.
gc.set_threshold(GC_THRESHOLD)
# At exit, the garbage collector would spend over a second on the imported modules' objects.
atexit.register(gc.freeze)

app = click.Group(
    help="Trajecta: clinical monitoring with personal forecasts.",
    context_settings={"show_default": True, "max_content_width": 120},
    commands=[
        *(serve.demo, serve.serve, serve.worker),
        *(files.import_files, files.undo_import, files.export),
        *(forecast.forecast, forecast.simulate, validate.validate),
        *(operations.backup, operations.restore, operations.erase, operations.prepare, operations.doctor),
        *(operations.audit, access.user, access.token),
    ],
)


def main() -> None:
    # Output files may contain patient data, so make them readable only by their owner.
    os.umask(0o077)
    os.environ["PYTHONSAFEPATH"] = "1"  # child interpreters must not import from the working directory
    try:
        app()
    except EncodingError as error:
        sys.exit(f"Error: {error} The option is --encoding.")
    except (TrajectaError, OSError) as error:
        sys.exit(f"Error: {error}")
