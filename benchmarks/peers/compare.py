"""Install iGym and its peers, run them in turn against one scripted server, and print ratios.

A turn is a model call that sends the whole history, and a tool call that returns 2 KB. Each
contestant runs in its strictest durable mode; drivers/ has their code. Linux only.
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import platformdirs
import processes
import psutil
import table
from environments import PINS, BenchmarkError, Environments
from server import Server
from trials import Trials

ALLOWANCE = 25
"""Seconds in one event after which a peer is not repeated, unless it is a row's best."""
FEWEST_OF_BEST = 3

NOTES = f"""\
Ratios are of medians, against the best peer of each row; the spread pairs their extremes.
A peer is not repeated after {ALLOWANCE} s on a row, but the best gets up to {FEWEST_OF_BEST} runs.
CPU and memory include child processes. The model is scripted and instant.
Inspect checkpoints the file's text on the host, with no sandbox; Jupyter saves no variables.
A search has two workers, and each candidate imports numpy in a process of its own. With --program,
iGym gets OpenEvolve's evaluator, which starts that process; in the next row, its evaluator imports
the candidate, since it is a new process itself. iGym forks that process, and a script's, from an
interpreter that has imported numpy. OpenEvolve has no sandbox and does not sync."""


def hold(event: table.Event, rows: Sequence[table.Row], trials: Trials, repeats: int):
    """Run the contestants in turn, round after round. Returns each one's figures."""
    samples = {who: [] for who in event.contestants}
    spent = Counter()
    for repeat in range(repeats):
        best = {row.best_peer(samples) for row in rows} if 0 < repeat < FEWEST_OF_BEST else set()
        for who in event.contestants[:: -1 if repeat % 2 else 1]:
            if who.is_peer and spent[who] > ALLOWANCE and who not in best:
                continue
            label = f"{event.trial} {' '.join(map(str, event.sizes))}, {who.name}"
            began = time.perf_counter()
            try:
                samples[who].append(getattr(trials, event.trial)(who, *event.sizes))
            except BenchmarkError as error:
                raise BenchmarkError(f"{label}: {error}") from None
            seconds = time.perf_counter() - began
            spent[who] += seconds
            progress(f"{label}, repeat {repeat + 1}: {seconds:.1f} s")
    return samples


def compare(options: argparse.Namespace) -> dict:
    rows = [row for row in table.rows(options.quick) if not options.only or row.key in options.only]
    rows = [row.without(options.without) for row in rows if row.key not in options.without]
    rows = [row for row in rows if any(who.is_peer for who in row.event.contestants)]
    events = list(dict.fromkeys(row.event for row in rows))
    names = list(dict.fromkeys(who.environment for event in events for who in event.contestants))
    environments = Environments(options.cache)
    for name in names:
        progress(f"Installing {name} in {environments.folder}")
        environments.install(name)
    packages = {name: environments.packages(name) for name in names}
    if options.fsync_delay:
        environments.delay_fsync(options.fsync_delay)

    processes.adopt_orphans()
    repeats = options.repeats or (1 if options.quick else 5)
    load, began, samples = os.getloadavg()[0], time.perf_counter(), {}
    # Not the usual temporary folder: that is often in memory, where an fsync is free.
    with tempfile.TemporaryDirectory(dir=environments.folder) as scratch, Server() as server:
        trials = Trials(environments, server, Path(scratch))
        for event in events:
            samples[event] = hold(event, [r for r in rows if r.event == event], trials, repeats)
        hardware = describe_machine(Path(scratch))
    return {
        "format": 1,
        "quick": options.quick,
        "without": options.without,
        "fsync_delay_ms": options.fsync_delay,
        "seconds": time.perf_counter() - began,
        "machine": hardware | {"load_at_start": load},
        "packages": packages,
        "rows": [row.judge(samples[row.event]) for row in rows],
    }


def describe_machine(folder: Path) -> dict:
    syncs = []
    with open(folder / "probe", "wb", buffering=0) as file:
        for _ in range(101):
            file.write(bytes(2048))
            began = time.perf_counter()
            os.fsync(file)
            syncs.append(time.perf_counter() - began)
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": models[0] if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "linux": platform.release(),
        "python": platform.python_version(),
        "fsync_ms": sorted(syncs)[50] * 1000,
    }


def show(report: dict) -> None:
    print(*table.markdown(report["rows"]), "", NOTES, "", sep="\n")
    if report["without"]:
        print(f"Left out: {', '.join(report['without'])}.")
    if report["quick"]:
        print("Quick sizes: these check the harness, and the goals are not meant for them.")
    if delay := report["fsync_delay_ms"]:
        print(f"{delay:g} ms was added to each fsync, but for restic's, which skips the C library.")
    versions = {
        name: packages[name]
        for environment, packages in report["packages"].items()
        for name in (re.split(r"[\[=]", pin)[0] for pin in PINS.get(environment, ["igym"]))
    }
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    print(
        "{cpu}, {cores} cores, {memory_gib} GiB, fsync {fsync_ms:.2f} ms, Linux {linux}, "
        "Python {python}, load {load_at_start:.1f} at the start".format(**report["machine"])
    )
    print(f"Measured in {report['seconds']:.0f} s.")


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    keys = [row.key for row in table.rows(quick=False)]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=keys, metavar="ROW", help=", ".join(keys))
    add(
        "--without",
        action="append",
        default=[],
        choices=[*keys, *PINS],
        metavar="NAME",
        help=f"leave out a row, or the peers in an environment: {', '.join(PINS)}",
    )
    add("--repeats", type=int, metavar="N", help="5 by default, 1 with --quick")
    add("--quick", action="store_true", help="small sizes, to check that everything runs")
    add("--fsync-delay", type=float, default=0, metavar="MS", help="as on a network disk")
    add("--json", type=Path, metavar="FILE", help="also write every sample and version here")
    cache = platformdirs.user_cache_path("igym-benchmarks")
    add(
        "--cache",
        type=Path,
        default=cache,
        metavar="DIR",
        help=f"for environments and runs: {cache}",
    )
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the measurements need Linux.")
    if (options.repeats is not None and options.repeats < 1) or not options.fsync_delay >= 0:
        parser.error("--repeats is at least 1, and --fsync-delay at least 0.")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent} to write the JSON in.")
    try:
        report = compare(options)
    except BenchmarkError as error:
        sys.exit(str(error))
    show(report)
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
