"""Prints rows for docs/performance.md: table.py MOEOPS-BENCH FORMAT... [-- OPTION...]"""

import json
import subprocess
import sys
from typing import Any

NOT_IN_IK = ("nvfp4", "tq1_0", "tq2_0", "q1_0", "q2_0", "fp8", "fp4", "int4", "gptq", "awq")


def row(bench: str, format: str, options: list[str]) -> list[str]:
    peer = "q2_k" if format.startswith("wint2") else format
    contenders = [f"moeops:{format}:packed", f"moeops:{format}"]
    contenders += [] if format in NOT_IN_IK else [f"ik:{peer}", f"ik:{peer}:repacked"]
    command = [bench, "--json", "--rounds", "7", "--contenders", ",".join(contenders), *options]
    batches: dict[int, list[dict[str, Any]]] = {}
    for result in json.loads(subprocess.check_output(command))["results"]:
        batches.setdefault(result["T"], []).append(result)
    runs = list(batches.values())
    return [
        format.upper(),
        "/".join(f"{run[0]['ms']:.3g}" for run in runs),
        "/".join(f"{result['floor_%']:.0f}%" for result in runs[0][:2]),
        "/".join(f"{run[1]['vs_first']:.2f}" for run in runs),
        "/".join(f"{min(r['vs_first'] for r in run[2:]):.2f}" for run in runs if run[2:]),
    ]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    end = [*sys.argv, "--"].index("--")
    for format in sys.argv[2:end]:
        print("|", " | ".join(row(sys.argv[1], format, sys.argv[end + 1 :])), "|", flush=True)
