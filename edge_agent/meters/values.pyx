"""Reading numbers, stamps and fields out of payloads that cannot be relied on."""

from cpython.datetime cimport datetime_tzinfo, import_datetime, timedelta, total_seconds
from libc.math cimport INFINITY, NAN, isinf

from datetime import UTC, datetime

from pydantic_core import from_json

from edge_agent.meters.readings import Reason, Refused

import_datetime()

WATTS = {"W": 1.0, "kW": 1e3}
KILOWATT_HOURS = {"Wh": 1e-3, "kWh": 1.0, "MWh": 1e3}
# Present but unreadable. It stays out of range through any sum, whereas NaN means that the device has no value.
GARBAGE = -INFINITY

cdef frozenset NO_VALUE = frozenset({"", "none", "null", "unknown", "unavailable"})
cdef object EPOCH = datetime.fromtimestamp(0, UTC)
cdef object from_iso_format = datetime.fromisoformat


cpdef double number(value):
    cdef double result
    if value is None:
        return NAN
    if value is True or value is False:
        return -INFINITY
    try:
        result = <double>value if type(value) is int else float(value)
    except (TypeError, OverflowError):
        return -INFINITY
    except ValueError:
        text = value.decode("latin-1") if isinstance(value, bytes) else value
        return NAN if text.strip().lower() in NO_VALUE else -INFINITY
    return -INFINITY if isinf(result) else result


cpdef stamp(value, double seconds_per_unit=1.0):
    """The unit of a number is the format's, never guessed: an uptime in ms looks like a date in seconds."""
    if value is None:
        return None
    if type(value) is not str or len(<str>value) < 5 or (<str>value)[4] != "-":
        return number(value) * seconds_per_unit
    try:
        moment = from_iso_format((<str>value).upper() if (<str>value).endswith("z") else value)
    except ValueError:
        return GARBAGE
    return moment if datetime_tzinfo(moment) is None else total_seconds(<timedelta>(moment - EPOCH))


def in_units(value, unit, dict factors not None, bint overridden):
    """For a value that declares its unit. A unit from the configuration is applied later, and replaces it."""
    if overridden:
        return number(value)
    factor = factors.get(unit) if type(unit) is str else None
    return GARBAGE if factor is None else number(value) * factor


cpdef json_value(payload):
    try:
        return from_json(payload)
    except ValueError as error:
        raise Refused(Reason.MALFORMED, f"not JSON: {error}") from None


def json_object(payload):
    """An empty payload only clears a retained message, and has no fields."""
    document = json_value(payload) if payload else {}
    if type(document) is not dict:
        raise Refused(Reason.MALFORMED, "not a JSON object")
    return document


def child(dict document not None, key):
    value = document.get(key)
    return value if type(value) is dict else {}
