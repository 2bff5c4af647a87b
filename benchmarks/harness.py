"""Measuring one contender in a process of its own. Memory is read from Linux's `/proc`."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")
_SECONDS_OF_REPEATS = 2.0


@dataclass(frozen=True)
class Measurement:
    """The best call's wall and CPU seconds, the first call's wall seconds, and peak megabytes."""

    wall: float
    cpu: float
    first: float
    peak_mb: float


def python(setup, *arguments, threads=1, repeats=30):
    """Time the function that `setup(*arguments)` returns; the arguments must suit JSON.

    It is called once to warm up, then up to `repeats` times within a few seconds. Memory is the
    peak of a warm call, above what the process held before it. With `repeats=0` the first call
    is the only one.
    """
    request = [setup.__module__, setup.__name__, arguments, threads, repeats]
    command = [sys.executable, "-m", "benchmarks.harness", json.dumps(request, default=str)]
    return Measurement(*json.loads(_output(command, threads).splitlines()[-1]))


def r(setup, call, *, threads=1, warm=True):
    """Time the R expression `call` after running `setup`. `warm` runs it once before."""
    script = f"""
        suppressPackageStartupMessages({{ {setup} }})
        kb <- function(field) as.numeric(gsub("[^0-9]", "",
            grep(field, readLines("/proc/self/status"), value = TRUE)))
        job <- function() system.time(suppressWarnings({{ {call} }}))
        first <- if ({str(warm).upper()}) job()[[3]] else NA
        invisible(gc()); cat("5", file = "/proc/self/clear_refs"); held <- kb("VmRSS")
        t <- job()
        cat("\\n", t[[3]], sum(t[-3], na.rm = TRUE), if (is.na(first)) t[[3]] else first,
            (kb("VmHWM") - held) / 1000, "\\n")
    """
    with tempfile.NamedTemporaryFile("w", suffix=".R") as file:
        file.write(script)
        file.flush()
        return Measurement(*map(float, _output(["Rscript", file.name], threads).split()[-4:]))


def process(command, *, threads=1, repeats=3):
    """Time a whole command, start-up included. Memory is the peak of the process."""
    runs = []
    for _ in range(repeats + 1):
        Path("/proc/self/clear_refs").write_text("5")  # A child's peak starts from its parent's.
        started = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, command)), env=_environment(threads), cwd=ROOT, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        wall = time.perf_counter() - started
        runs.append((wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000))
    wall, cpu, peak = min(runs[1:] or runs)
    return Measurement(wall, cpu, runs[0][0], peak)


def versus(job, size, threads, ours, peer_name, peer):
    """Return a table row that sets our wall time and memory beside a peer's."""
    return {
        "job": job,
        "input": size,
        "threads": threads,
        "cellnorm s": figure(ours.wall),
        "MB": f"{ours.peak_mb:,.0f}",
        "peer": peer_name,
        "peer s": figure(peer.wall),
        "peer MB": f"{peer.peak_mb:,.0f}",
        "speed-up": f"{figure(peer.wall / ours.wall)}x",
    }


def figure(value):
    """Three significant digits, never in scientific notation above 1."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _environment(threads):
    return {**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(threads))}


def _output(command, threads):
    done = subprocess.run(
        command, env=_environment(threads), cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    )
    return done.stdout


def _megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def _timed(job):
    import ctypes
    import gc

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise freed pages are reused and hide the peak.
    Path("/proc/self/clear_refs").write_text("5")
    held = _megabytes("VmRSS")
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    del result
    return wall, cpu, _megabytes("VmHWM") - held


def _measure(module, name, arguments, threads, repeats):
    import cellnorm as cn

    warnings.simplefilter("ignore")
    cn.settings.threads = threads
    job = getattr(import_module(module), name)(*arguments)
    first, runs = _timed(job), []
    while len(runs) < repeats and sum(run[0] for run in runs) < _SECONDS_OF_REPEATS:
        runs.append(_timed(job))
    wall, cpu, peak = min(runs or [first])
    print("\n" + json.dumps([wall, cpu, first[0], peak]))


if __name__ == "__main__":
    _measure(*json.loads(sys.argv[1]))
