import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from benchmarks.report import measure_median_seconds


class Timings(dict[str, float]):
    """Seconds by "Interface: feature". Each is printed to standard error immediately, since a run is long."""

    def __setitem__(self, name: str, seconds: float) -> None:
        print(f"{seconds:9.3f} s  {name}", file=sys.stderr)
        super().__setitem__(name, seconds)

    @contextlib.contextmanager
    def time_once(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[name] = time.perf_counter() - start

    def time_median(self, name: str, function: Callable[[], object]) -> None:
        self[name] = measure_median_seconds(function)
