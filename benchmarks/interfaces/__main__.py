"""`python -m benchmarks.interfaces [AREA...] [--only TEXT] [--cpu]` prints a table for each area."""

import argparse
import importlib
import pkgutil

from benchmarks import interfaces
from benchmarks.interfaces import harness

names = [module.name for module in pkgutil.iter_modules(interfaces.__path__)]
areas = [name for name in names if name != "harness" and not name.startswith("_")]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(areas))
parser.add_argument("--only", default="", help="run the jobs whose name holds this text")
parser.add_argument("--cpu", action="store_true", help="count CPU time in place of wall time, on a busy machine")
options = parser.parse_args()
if unknown := set(options.areas) - set(areas):
    parser.error(f"no area is called {', '.join(sorted(unknown))}; choose from {', '.join(areas)}")

harness.settings.only, harness.settings.cpu = options.only, options.cpu
for area in options.areas or areas:
    print(f"\n### {area}\n\n{harness.HEADER}", flush=True)
    importlib.import_module(f"benchmarks.interfaces.{area}").main()
