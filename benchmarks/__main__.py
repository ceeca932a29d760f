"""python -m benchmarks [SCENARIO ...] [--rounds N] [--peers NAME ...]

Runs us and the peers in turn on one throwaway PostgreSQL, and prints medians and ratios.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.postgres import Postgres

DRIVERS = Path(__file__).parent / "peers"
ENVIRONMENTS = Path(__file__).parent.parent / ".venv-peers"
PEERS = ("absurd", "dbos", "langgraph", "noeta_sdk", "floor")

Results = dict[str, list[dict[str, Any]]]


class Figure(NamedTuple):
    label: str
    key: str
    more_is_better: bool = False
    # Subtracted first.
    ideal: float = 0


TURNS = Figure("turns/s", "turns_per_s", True)
STORED = Figure("bytes per byte of text", "stored_per_text_byte")
FIGURES = {
    "loop": [TURNS],
    "long1000": [TURNS, STORED, Figure("time of turn 1,000 over turn 100", "late_over_early")],
    "queue": [Figure("tasks/s", "tasks_per_s", True)],
    "wake": [Figure("p50 ms", "p50_ms")],
    "read": [Figure("ms", "read_ms")],
    "waiting": [
        Figure("s over the ideal 4", "wall_s", ideal=4),
        Figure("MB", "peak_rss_mb"),
        Figure("connections", "peak_connections"),
    ],
}


def python_for(name: str) -> Path:
    """Each peer gets an environment of its own, from the header of its driver."""
    if name == "ours":
        return Path(sys.executable)
    header = re.search(r"(?s)# /// script\n(.*?)# ///", (DRIVERS / f"run_{name}.py").read_text())
    assert header
    wanted = tomllib.loads(re.sub(r"(?m)^# ?", "", header[1]))["dependencies"]
    python, stamp = ENVIRONMENTS / name / "bin/python", ENVIRONMENTS / name / "installed"
    if not (stamp.exists() and stamp.read_text() == str(wanted)):
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", stamp.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *wanted], check=True)
        stamp.write_text(str(wanted))
    return python


def measure(python: Path, name: str, url: str, scenario: str) -> dict[str, Any]:
    command = [str(python), f"run_{name}.py", url, scenario]
    done = subprocess.run(command, cwd=DRIVERS, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed in {scenario}:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result


def row(scenario: str, figure: Figure, results: Results) -> str:
    medians = {
        name: statistics.median(run[figure.key] for run in runs) - figure.ideal
        for name, runs in results.items()
        if figure.key in runs[0]
    }
    # Bare psycopg is the floor, not a runtime.
    rivals = [value for name, value in medians.items() if name not in ("ours", "floor")]
    ratio = ""
    if rivals:
        ours = medians["ours"]
        ratio = f"{ours / max(rivals) if figure.more_is_better else min(rivals) / ours:.2f}"
    cells = [f"{medians[name]:.4g}" if name in medians else "" for name in results]
    return " | ".join(["", f"`{scenario}`, {figure.label}", *cells, ratio, ""]).strip()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=" ".join(FIGURES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS[:2])
    options = parser.parse_args()
    if unknown := set(options.scenarios) - FIGURES.keys():
        parser.error(f"no such scenario: {', '.join(unknown)}")
    pythons = {name: python_for(name) for name in ("ours", *options.peers)}
    print(f"| Scenario | {' | '.join(pythons)} | times the best peer |")
    print("|---" * (len(pythons) + 2) + "|")
    with Postgres() as server:
        for scenario in options.scenarios or FIGURES:
            results: Results = {name: [] for name in pythons}
            for _ in range(options.rounds):
                for name, python in pythons.items():
                    results[name].append(measure(python, name, server.url, scenario))
            for figure in FIGURES[scenario]:
                print(row(scenario, figure, results), flush=True)


if __name__ == "__main__":
    main()
