"""Our own format. The last topic level names the meter; the payload is one reading or an array of them:

{"time": "2026-01-20T10:30:00Z", "power_w": 612, "import_kwh": 1843.271, "export_kwh": 0}
"""

from libc.math cimport isnan

from edge_agent.meters.values cimport json_value, number, stamp

from edge_agent.meters.family import Family
from edge_agent.meters.layout import Layout
from edge_agent.meters.readings import Reason, Refused
from edge_agent.meters.values import GARBAGE


class Wattsift(Family):
    TOPICS = ("meters/+",)
    BELIEVES_PAST = True
    STRICT = True

    def route(self, topic):
        (tap,) = self.taps(topic.rpartition("/")[2], Layout())
        cdef double watts = tap.layout.watts, kwh = tap.layout.kwh

        def read(payload, _received, _retain):
            document = json_value(payload)
            if type(document) is list:
                return [sample(tap, item if type(item) is dict else {}, watts, kwh) for item in document]
            if type(document) is dict and has_value(document):
                return [sample(tap, document, watts, kwh)]
            raise Refused(Reason.MALFORMED, "expected an object with power_w, import_kwh or export_kwh")

        return read


cdef bint has_value(dict item):
    return "power_w" in item or "import_kwh" in item or "export_kwh" in item


cdef tuple sample(tap, dict item, double watts, double kwh):
    cdef double power = number(item.get("power_w"))
    cdef double imports = number(item.get("import_kwh")), exports = number(item.get("export_kwh"))
    if isnan(power) and isnan(imports) and isnan(exports):
        power = GARBAGE  # so that a reading without any value is counted
    return (tap, stamp(item.get("time")), power * watts, imports * kwh, exports * kwh, None)


FAMILY = Wattsift
