"""A hint to the memory allocator."""

import numpy as np


def raise_malloc_trim_threshold() -> None:
    """Make glibc reuse the memory of short-lived arrays, since page faults would take a quarter of a fit's time.

    glibc returns freed memory to the system above a threshold, which rises with the largest block under 32 MB that the
    process has freed. This block is never written to, so no page is allocated.
    """
    np.empty(30_000_000, dtype=np.uint8)
