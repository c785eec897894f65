"""Starting up, reading files, programmes and the demo.

The peers are the shortest scripts that give the same answer for a clean file whose layout they are told.
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.interfaces.harness import api, command, measure, script

ZONE = "Europe/London"
FIRST_S = 1_356_998_400
ESPI = "http://naesb.org/espi"
SELECT = f"wattsift programme select readings.parquet --timezone {ZONE} --window 17:00-20:00 --target-kw {{size}} --out"
EVENT = "--start 2013-01-28T17:00 --end 2013-01-28T20:00"


def _frames(households, readings=17_520):
    from benchmarks.bench_readers import generate

    return [each for frame in generate(households, False, readings) for each in frame.partition_by("meter_id")]


def _writer(name, readings=17_520):
    def prepare(households):
        from benchmarks.bench_readers import write

        write(Path(name), households, readings=readings)

    return prepare


def write_folder(households):
    Path("homes").mkdir()
    for frame in _frames(households):
        frame.drop("meter_id").write_csv(f"homes/{frame['meter_id'][0]}.csv", datetime_format="%FT%TZ")


def write_workbook(days):
    import polars as pl

    [frame] = _frames(1, 48 * days)
    frame.with_columns(pl.col("timestamp").dt.replace_time_zone(None)).write_excel("readings.xlsx")


def write_nem12(households):
    import numpy as np

    rng, days = np.random.default_rng(0), np.arange("2013-01-01", "2014-01-01", dtype="datetime64[D]").tolist()
    rows = ["100,NEM12,201401010000,A,B"]
    for number in range(households):
        rows.append(f"200,NMI{number:07},E1,E1,E1,N1,S,kWh,30,")
        rows += [f"300,{day:%Y%m%d},{','.join(map(str, rng.gamma(2, 0.1, 48).round(3)))},A,,,," for day in days]
    Path("nem12.csv").write_text("\n".join([*rows, "900\n"]))


def write_green_button(days):
    import numpy as np

    readings = "".join(
        f"<IntervalReading><timePeriod><duration>1800</duration><start>{FIRST_S + 1800 * at}</start></timePeriod>"
        f"<value>{wh}</value></IntervalReading>\n"
        for at, wh in enumerate(np.random.default_rng(0).integers(900, size=48 * days))
    )
    contents = {"ReadingType": "<uom>72</uom>", "IntervalBlock": readings}
    entries = (
        f'<entry><content><{tag} xmlns="{ESPI}">{xml}</{tag}></content></entry>' for tag, xml in contents.items()
    )
    Path("usage.xml").write_text(f'<feed xmlns="http://www.w3.org/2005/Atom">{"".join(entries)}</feed>')


def write_event(households):
    _writer("readings.parquet", 28 * 48)(households)
    program, *arguments = SELECT.format(size=households).split()
    subprocess.run([Path(sys.executable).with_name(program), *arguments, "chosen"], check=True, capture_output=True)


def _cleaned(table):
    import polars as pl

    once = table.lazy().unique(["meter_id", "timestamp"], keep="last").sort("meter_id", "timestamp")
    return once.with_columns(step=pl.col("timestamp").diff().over("meter_id")).collect()


def _summarise(table):
    table = _cleaned(table)
    print(table["step"].value_counts(), table["kwh"].sum())


def _scan(source, **options):
    import polars as pl

    return pl.scan_csv(source, schema_overrides={"timestamp": pl.Datetime("ms", "UTC")}, **options)


def polars_csv(_):
    _summarise(_scan("readings.csv"))


def polars_folder(_):
    _summarise(_scan("homes/*.csv", include_file_paths="meter_id"))


def polars_parquet(_):
    import polars as pl

    _summarise(pl.scan_parquet("readings.parquet"))


def polars_workbook(_):
    import polars as pl

    _summarise(pl.read_excel("readings.xlsx"))


def nemreader_totals(_):
    from nemreader import NEMFile

    meters = NEMFile("nem12.csv").nem_data().readings
    print(sum(each.read_value for streams in meters.values() for each in streams["E1"]))


def element_tree(_):
    from xml.etree import ElementTree

    import polars as pl

    paths = [f"{{{ESPI}}}timePeriod/{{{ESPI}}}start", f"{{{ESPI}}}value"]
    readings = ElementTree.parse("usage.xml").iter(f"{{{ESPI}}}IntervalReading")
    rows = [(0, *(int(each.findtext(path)) for path in paths)) for each in readings]
    _summarise(pl.DataFrame(rows, ["meter_id", "timestamp", "kwh"], orient="row"))


def wattsift_read(_):
    from wattsift import read

    return lambda: read("readings.csv")


def polars_read(_):
    return lambda: _cleaned(_scan("readings.csv"))


def _weekdays():
    import polars as pl

    local = pl.col("timestamp").dt.convert_time_zone(ZONE).dt
    table = pl.scan_parquet("readings.parquet").filter(local.weekday() < 6)
    return table.unique(["meter_id", "timestamp"], keep="last").with_columns(day=local.date(), hour=local.hour())


def _plot(table):
    import plotly.graph_objects as go
    import polars as pl

    curves = table.group_by("group", "hour").agg(pl.col("kwh").mean()).sort("hour").partition_by("group")
    go.Figure([go.Scatter(x=each["hour"].to_numpy(), y=each["kwh"].to_numpy()) for each in curves]).write_html("a.html")


def polars_select(households):
    """A ranking and a plot, with no control group."""
    import polars as pl

    table = _weekdays().collect()
    evenings = table.filter(pl.col("hour").is_between(17, 19)).group_by("meter_id").agg(kw=2 * pl.col("kwh").mean())
    ranked = evenings.sort("kw", descending=True).with_columns(group=pl.col("kw").cum_sum() < households)
    ranked.write_csv("ranked.csv")
    _plot(table.join(ranked, on="meter_id"))


def polars_verify(_):
    """A difference in differences with Welch's interval, and a plot."""
    import polars as pl
    from scipy.stats import ttest_ind

    groups = pl.scan_csv("chosen/households.csv").select("group", meter_id="id")
    table = _weekdays().join(groups, on="meter_id").collect()
    kwh, is_event = pl.col("kwh"), pl.col("day") == pl.date(2013, 1, 28)
    evenings = table.filter(pl.col("hour").is_between(17, 19)).group_by("group", "meter_id")
    changes = evenings.agg(change=kwh.filter(is_event).mean() - kwh.filter(~is_event).mean()).partition_by("group")
    print(ttest_ind(*(each["change"] for each in changes), equal_var=False).confidence_interval())
    _plot(table.filter(is_event))


def main():
    measure("`wattsift --help`", command("wattsift --help", repeats=3))
    years = {"sizes": (1, 20, 200), "unit": "household-years"}
    days = {"sizes": (30, 365, 3650), "unit": "days"}
    for kind, source, prepare, sizes, peer, function in (
        ("CSV", "readings.csv", _writer("readings.csv"), years, "Polars", polars_csv),
        ("Parquet", "readings.parquet", _writer("readings.parquet"), years, "Polars", polars_parquet),
        ("a CSV file a home", "homes", write_folder, years, "Polars", polars_folder),
        ("NEM12", "nem12.csv", write_nem12, years | {"sizes": (1, 3, 30)}, "nemreader", nemreader_totals),
        ("xlsx", "readings.xlsx --clock UTC", write_workbook, days, "Polars", polars_workbook),
        ("Green Button", "usage.xml", write_green_button, days, "ElementTree", element_tree),
    ):
        inspect = command(f"wattsift inspect {source}")
        measure(f"`wattsift inspect`, {kind}", inspect, prepare=prepare, peer=(peer, script(function)), **sizes)
    peer = ("Polars", api(polars_read))
    measure("`wattsift.read`, CSV", api(wattsift_read), prepare=_writer("readings.csv"), peer=peer, **years)

    month = {"sizes": (50, 500, 5000), "unit": "households, 4 weeks"}
    prepare, peer = _writer("readings.parquet", 28 * 48), ("Polars and Plotly", script(polars_select))
    measure("`wattsift programme select`", command(f"{SELECT} out"), prepare=prepare, peer=peer, **month)
    verify = command(
        f"wattsift programme verify readings.parquet --timezone {ZONE} --selection chosen {EVENT} --out out"
    )
    peer = ("Polars, SciPy and Plotly", script(polars_verify))
    measure("`wattsift programme verify`", verify, prepare=write_event, peer=peer, **month)
    measure("`wattsift demo --once`", command("wattsift demo --once"), unit="24 households, 2 weeks")
