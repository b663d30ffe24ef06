"""Every call of Stan: find or install CmdStan, compile each program once, and run it through cmdstanpy."""

import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
lazy import cmdstanpy

from trajecta_models.core.fit import Diagnostics
from trajecta_models.core.locks import HeartbeatFileLock
from trajecta_models.history import Floats
from trajecta_models.inference.conda import InstallationError, ensure_package, get_cache_directory
from trajecta_models.inference.lazy_imports import defer_dependencies
lazy from trajecta_models.inference.libraries import array_stats

STAN_DIRECTORY = Path(__file__).parents[1] / "stan"
CMDSTAN_VERSION = "2.39"
CHAINS = 4
THREAD_COUNT = min(os.cpu_count() or 1, 8)
TEMP_DIRECTORY_PREFIX = "trajecta-fit-"
MAX_TEMP_AGE_SECONDS = 6 * 3600
# Not make's STAN_NO_RANGE_CHECKS switch, which would rebuild the main object that conda-forge ships.
MAKE_OPTIONS = {"STAN_THREADS": True, "CXXFLAGS_NO_RANGE_CHECKS": "-DSTAN_NO_RANGE_CHECKS"}
MAX_R_HAT = 1.01
MIN_EFFECTIVE_DRAWS = 400

Variables = dict[str, Floats]  # by Stan name


def optimize(program: Path, data: Mapping[str, Any], /, **options: Any) -> Variables:
    """Return the last point of L-BFGS, converged or not. The option `with_hessian` adds its "Hessian"."""
    with_hessian = options.pop("with_hessian", False)
    # cmdstanpy has no thread argument for the optimizer, and CmdStan's default is this variable.
    os.environ["STAN_NUM_THREADS"] = str(THREAD_COUNT)
    with _prepare_run(program, data) as (model, path):
        mode = model.optimize(path, output_dir=path.parent, algorithm="lbfgs", require_converged=False, **options)
        variables = mode.stan_variables()
        if with_hessian:
            # cmdstanpy's file names have one-second resolution, so a second run needs its own directory.
            output: dict[str, Any] = {"output_dir": path.with_name("laplace"), "sig_figs": 12}
            laplace = model.laplace_sample(path, mode=mode, draws=1, save_diagnostics=True, **output)
            diagnostics = json.loads(Path(str(laplace.diagnostic_file)).read_text())
            variables["Hessian"] = np.array(diagnostics["Hessian"], dtype=float)
        return variables


def sample_nuts(program: Path, data: Mapping[str, Any], **options: Any) -> Variables:
    """Return each variable as (CHAINS, draws, ...), including the sampler's own, such as "divergent__"."""
    with _prepare_run(program, data) as (model, path):
        fit = model.sample(path, output_dir=path.parent, chains=CHAINS, show_progress=False, **options)
        shape = CHAINS, fit.num_draws_sampling
        draws = {name: values.reshape(*shape, *values.shape[1:]) for name, values in fit.stan_variables().items()}
        return draws | {name: values.T for name, values in fit.method_variables().items()}


def generate_quantities(program: Path, datasets: Sequence[Mapping[str, Any]], inits: Variables) -> list[Variables]:
    """Return the variables at the parameter values `inits`, for each of `datasets`. Each runs in its own process."""

    def run_dataset(data: Mapping[str, Any]) -> Variables:
        options: dict[str, Any] = {"chains": 1, "iter_sampling": 1, "show_progress": False, "sig_figs": 17}
        with _prepare_run(program, data) as (model, path):
            fit = model.sample(path, output_dir=path.parent, inits=inits, fixed_param=True, **options)
            return {name: values[0] for name, values in fit.stan_variables().items()}

    load_stan_model(program)
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return list(executor.map(run_dataset, datasets))


@contextmanager
def _prepare_run(program: Path, data: Mapping[str, Any]) -> Iterator[tuple[cmdstanpy.CmdStanModel, Path]]:
    """Yield the model and its data file, which holds patient data, in a private temporary directory."""
    model = load_stan_model(program)
    for abandoned in Path(tempfile.gettempdir()).glob(f"{TEMP_DIRECTORY_PREFIX}*"):
        # A killed process leaves its directory. Another fit may be removing it too, or another user may own it.
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > MAX_TEMP_AGE_SECONDS:
                shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(prefix=TEMP_DIRECTORY_PREFIX) as directory:
        path = Path(directory) / "data.json"
        cmdstanpy.write_stan_json(str(path), data)
        try:
            yield model, path
        except RuntimeError, ValueError, FileNotFoundError:
            # Stan's own message can quote the data.
            raise RuntimeError("Stan stopped without a result.") from None


def list_stan_programs() -> list[Path]:
    return sorted(STAN_DIRECTORY.glob("*/*.stan"))


def is_compiled(program: Path) -> bool:
    """Check the symlink to CmdStan that completes a build. It dangles if CmdStan and its libraries were removed."""
    return (_get_build_directory(program) / "cmdstan").exists()


@functools.cache
def load_stan_model(program: Path) -> cmdstanpy.CmdStanModel:
    """Compile `program` if needed. It may include, by bare name, any `.stanfunctions` file in its directory."""
    _find_cmdstan()
    if not is_compiled(program):
        _compile_program(program)
    return cmdstanpy.CmdStanModel(exe_file=_get_build_directory(program) / program.stem)


def _list_sources(program: Path) -> list[Path]:
    return [program, *sorted(program.parent.glob("*.stanfunctions"))]


@functools.cache
def _get_build_directory(program: Path) -> Path:
    key = hashlib.sha256(f"{CMDSTAN_VERSION} {MAKE_OPTIONS}".encode())
    for source in _list_sources(program):
        key.update(source.name.encode() + source.read_bytes())
    return get_cache_directory() / "programs" / f"{program.stem}-{key.hexdigest()[:16]}"


def find_existing_cmdstan() -> Path | None:
    """Return the CmdStan in $CMDSTAN or ~/.cmdstan. One older than CMDSTAN_VERSION is an error only in $CMDSTAN."""
    # This first use imports cmdstanpy. CmdStan's messages can quote the data.
    with defer_dependencies():
        cmdstanpy.disable_logging()
    is_configured = bool(os.environ.get("CMDSTAN"))
    try:
        path = Path(cmdstanpy.cmdstan_path())
        version = cmdstanpy.cmdstan_version()
    except ValueError, FileNotFoundError:
        return None
    if version is None or version >= tuple(map(int, CMDSTAN_VERSION.split("."))):
        return path
    if is_configured:
        raise InstallationError(
            f"CMDSTAN={path} is CmdStan {'.'.join(map(str, version))}, which is too old: Trajecta requires "
            f"{CMDSTAN_VERSION} or later. Upgrade it, or unset CMDSTAN to use the build from conda-forge."
        )
    del os.environ["CMDSTAN"]  # set by cmdstan_path()
    return None


@functools.cache
def _find_cmdstan() -> Path:
    """Return an existing CmdStan, or else install conda-forge's with its compiler."""
    if existing := find_existing_cmdstan():
        return existing
    bin_directory = ensure_package("cmdstan", CMDSTAN_VERSION) / "bin"
    compiler = next(path for name in ("*-g++", "*-clang++") for path in bin_directory.glob(name))
    search_path = f"{bin_directory}{os.pathsep}{os.environ['PATH']}"
    os.environ.update(CMDSTAN=str(bin_directory / "cmdstan"), CXX=str(compiler), PATH=search_path)
    return bin_directory / "cmdstan"


def _compile_program(program: Path) -> None:
    cmdstan, build_directory = _find_cmdstan(), _get_build_directory(program)
    build_directory.mkdir(parents=True, exist_ok=True)
    # One lock for all programs, since make also writes inside the CmdStan directory.
    with HeartbeatFileLock(build_directory.parent / ".lock", "Stan build lock").hold_lock():
        if is_compiled(program):
            return
        for source in _list_sources(program):
            shutil.copyfile(source, build_directory / source.name)
        if cmdstan.is_relative_to(get_cache_directory()):
            # conda-forge's TBB headers can be newer than this object, and make would spend a minute on it.
            os.utime(cmdstan / "src" / "cmdstan" / "main_threads.o")
        try:
            cmdstanpy.compile_stan_file(build_directory / program.name, force=True, cpp_options=dict(MAKE_OPTIONS))
        except (ValueError, RuntimeError) as error:
            raise InstallationError(f"The CmdStan in {cmdstan} cannot compile {program.name}: {error}") from error
        (build_directory / "cmdstan").unlink(missing_ok=True)
        (build_directory / "cmdstan").symlink_to(cmdstan.resolve())


def compute_nuts_diagnostics(draws: Floats, divergences: int) -> Diagnostics:
    """`draws` is (parameters, chains, draws), and every parameter in it varies."""
    r_hat = float(np.max(array_stats.rhat(draws)))
    bulk_ess = float(np.min(array_stats.ess(draws, method="bulk")))
    tail_ess = float(np.min(array_stats.ess(draws, method="tail", prob=(0.05, 0.95))))
    problems = []
    # Negated, so that NaN fails.
    if not r_hat < MAX_R_HAT:
        problems.append(f"The chains disagree: R-hat is {r_hat:.3f}, and must be under {MAX_R_HAT}.")
    if not (bulk_ess >= MIN_EFFECTIVE_DRAWS and tail_ess >= MIN_EFFECTIVE_DRAWS):
        ess_text = f"{bulk_ess:.0f} in the bulk and {tail_ess:.0f} in the tails"
        problems.append(f"Too few effective draws: {ess_text}, and each must be {MIN_EFFECTIVE_DRAWS} or more.")
    if divergences:
        problems.append(f"The sampler diverged {divergences} times, so part of the posterior was missed.")
    figures = {"r_hat": r_hat, "bulk_ess": bulk_ess, "tail_ess": tail_ess, "divergences": float(divergences)}
    return Diagnostics("NUTS", tuple(problems), {name: x for name, x in figures.items() if np.isfinite(x)})
