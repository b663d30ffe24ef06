"""Programs from conda-forge, installed once into the user's cache."""

from pathlib import Path
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor

from platformdirs import user_cache_path
lazy import rattler

from trajecta_models.core.locks import HeartbeatFileLock

CHANNEL = "conda-forge"


class InstallationError(OSError):
    """A program cannot be installed or compiled. The message contains no patient data."""


def get_cache_directory() -> Path:
    return user_cache_path("trajecta", ensure_exists=True)


def ensure_package(package: str, version: str) -> Path:
    prefix = get_cache_directory() / f"{package}-{version}"
    # Written last, so that an interrupted installation is repeated.
    marker_path = prefix / ".complete"
    if not marker_path.exists():
        with HeartbeatFileLock(Path(f"{prefix}.lock"), f"{package} installation lock").hold_lock():
            if not marker_path.exists():
                _install_package(f"{package} {version}.*", prefix)
                marker_path.touch()
    return prefix


def _install_package(specification: str, prefix: Path) -> None:
    try:
        # The calling thread may already run an event loop, as in Jupyter.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(asyncio.run, _solve_and_install(specification, prefix)).result()
    # rattler's exceptions share no base class.
    except Exception as error:
        advice = 'Check the network connection, or see "No network" in docs/deployment.md.'
        raise InstallationError(f"Cannot install {specification} from {CHANNEL}: {error}. {advice}") from error


async def _solve_and_install(specification: str, prefix: Path) -> None:
    gateway = rattler.Gateway(cache_dir=get_cache_directory() / "repodata")
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], [specification], gateway=gateway, virtual_packages=virtual_packages)
    await rattler.install(records, prefix, cache_dir=get_cache_directory() / "packages", show_progress=False)
