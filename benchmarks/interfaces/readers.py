"""Starting up, reading files, programmes and the demo."""

from benchmarks.interfaces.harness import api, command, measure, script

HOUSEHOLDS = (1, 10, 100)


def write_csv(households):
    from pathlib import Path

    from benchmarks.bench_readers import write

    write(Path("readings.csv"), households, shuffled=False)


def read(_):
    import wattsift

    return lambda: wattsift.read("readings.csv", timezone="Europe/London")


def pandas_inspect(_):
    import pandas as pd

    table = pd.read_csv("readings.csv", dtype={"meter_id": "category"}, parse_dates=["timestamp"])
    table = table.drop_duplicates(["meter_id", "timestamp"], keep="last")
    print(table.groupby("meter_id")["timestamp"].diff().value_counts(), table["kwh"].sum())


def main():
    measure("`wattsift --help`", command("wattsift --help", repeats=3))
    files = {"sizes": HOUSEHOLDS, "unit": "household-years", "prepare": write_csv}
    inspect = command("wattsift inspect readings.csv")
    measure("`wattsift inspect`, CSV", inspect, peer=("pandas", script(pandas_inspect)), **files)
    measure("`wattsift.read`, CSV", api(read), **files)
