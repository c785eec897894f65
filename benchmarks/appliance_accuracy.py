"""How much is given to an appliance that a home lacks: `python -m benchmarks.absent_appliances FOLDER [--unseen]`.

FOLDER is as for `benchmarks.solver_houses`. Each appliance's sub-meter is subtracted in turn from the mains of a
house's second half, which is then disaggregated without a list of appliances. The model is trained on the house's
first half or, with `--unseen`, on those of the other houses.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.solver_houses import read_half
from cloud_trainer.appliances.disaggregation import disaggregate
from cloud_trainer.appliances.training import train_appliances
from cloud_trainer.readers.houses import House


def absent_shares(house, model):
    """For each appliance of both the house and the model, its share of the mains once it has been taken away."""
    shares = {}
    for name in sorted(house.appliances.keys() & set(model.spec.names)):
        result = disaggregate(House(house.times, np.maximum(house.mains - house.appliances[name], 0), {}), model)
        shares[name] = float(result.estimates.watts[:, result.names.index(name)].sum() / result.estimates.mains.sum())
    return shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--unseen", action="store_true")
    options = parser.parse_args()
    listed = json.loads((options.folder / "houses.json").read_text())
    thresholds = {house: facts["on_threshold_w"] for house, facts in listed.items()}
    first = {house: read_half(options.folder / house / "train.csv.gz", names) for house, names in thresholds.items()}
    every_share = []
    for house, names in thresholds.items():
        sources = [other for other in thresholds if (other != house) == options.unseen]
        on = {name: watts for source in sources for name, watts in thresholds[source].items()}
        model = train_appliances([first[source] for source in sources], on_thresholds_w=on, delays=(900,))
        shares = absent_shares(read_half(options.folder / house / "test.csv.gz", names), model)
        print(house, ", ".join(f"{name} {share:.1%}" for name, share in shares.items()), flush=True)
        every_share += shares.values()
    print(f"Mean: {np.mean(every_share):.1%}")
