"""`python -m benchmarks [NAME...]` runs each benchmark in a process of its own. `interfaces.AREA` names one area."""

import subprocess
import sys
from pathlib import Path

tables = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
known = [*tables, "interfaces"]
chosen = sys.argv[1:] or known
if unknown := {name for name in chosen if name not in known and not name.startswith("interfaces.")}:
    sys.exit(f"No benchmark is called {', '.join(sorted(unknown))}. Choose from: {', '.join(known)}.")

failed = []
for name in chosen:
    print(f"\n## {name}", flush=True)
    if name in tables:
        print("\n| Job | Wattsift | Peer | Peer's figure | Advantage |\n|---|---|---|---|---|", flush=True)
        arguments = [f"benchmarks.bench_{name}"]
    else:
        arguments = ["benchmarks.interfaces", *name.split(".")[1:]]
    if subprocess.run([sys.executable, "-m", *arguments], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
