"""EV charging: a car's share of each hour, and whether some weeks of such hours are really a car."""

import numpy as np

from cloud_trainer.loads.grid import Power
from cloud_trainer.loads.network import DenseNetwork, LoadModel
from edge_agent.analysis.logistic import logistic

# An hour that rises less than this above its day's lowest holds next to no charging.
LEAST_RISE_KW = 0.6
STRETCH_DAYS = 49
_SURE_KW = 1.2
# Training shows the network far more cars than a town has. This keeps false alarms under one home in fifty.
_LOG_ODDS_AGAINST = 2.7


def find_car(hours: Power, features: Power, step_s: int, model: LoadModel) -> tuple[float, Power]:
    """Return the probability that a home charges a car, and the kW that it would account for by day and hour."""
    charging, days = charging_kw(hours, features, model.charging), len(hours)
    firsts = np.linspace(0, max(days - STRETCH_DAYS, 0), max(round(days / STRETCH_DAYS), 1)).astype(int)
    stretches = (slice(first, first + STRETCH_DAYS) for first in firsts)
    odds = model.car(np.column_stack([car_features(charging[some], hours[some], step_s) for some in stretches]))[0]
    # A car that was bought lately shows only in the last stretches.
    return float(logistic(max(np.median(odds), odds[-2:].min()) - _LOG_ODDS_AGAINST)), charging


def rise(hours: Power) -> Power:
    """Return the kW by which each day's hours exceed its lowest, which is the most that a car can have drawn."""
    return np.asarray(hours - hours.min(axis=1, keepdims=True))


def charging_kw(hours: Power, features: Power, network: DenseNetwork) -> Power:
    """Return the kW that a car would account for, by day and hour."""
    room = rise(hours).ravel()
    busy, kw = np.flatnonzero(room > LEAST_RISE_KW), np.zeros_like(room)
    kw[busy] = room[busy] * logistic(network(features.take(busy, axis=1))[0])
    return kw.reshape(hours.shape)


def car_features(charging: Power, hours: Power, step_s: int) -> Power:
    """Sum up a stretch of days. A car charges at one power, for varied times, on some days and not on others."""
    from_noon = np.roll(charging.ravel(), -12).reshape(charging.shape)
    days, daily, peaks = len(charging), np.sort(from_noon.sum(axis=1)), np.sort(from_noon.max(axis=1))
    ranks = (np.array([0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 1]) * (days - 1)).round().astype(int)
    share, weight = charging / (rise(hours) + 0.05), charging.sum() + 1e-3
    weekly = np.sort(from_noon[: days // 7 * 7].reshape(-1, 7 * 24).mean(axis=1)) * 24
    sessions = peaks[peaks > max(_SURE_KW, peaks[-1] / 3)]
    lower, middle, upper = sessions[np.arange(1, 4) * len(sessions) // 4] if len(sessions) else (0, 0, 0)
    by_hour = np.sort(charging.sum(axis=0)) / weight
    sure = [np.sum(charging, where=share > least) / days for least in (0.3, 0.5, 0.7, 0.85)]
    amounts = [*daily[ranks], *peaks[ranks[2:]], *weekly[[0, len(weekly) // 2, -1]], *sure, middle, hours.mean()]
    shapes = [(upper - lower) / (middle + 0.1), len(sessions) / days, (charging * share).sum() / weight]
    shapes += [by_hour[-1], by_hour[-3:].sum(), by_hour[:12].sum(), days / STRETCH_DAYS, step_s / 3_600]
    return np.array([*np.log(np.array(amounts) + 0.2), *(2 * np.array(shapes))], np.float32)
