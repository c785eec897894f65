# Noticing that a meter's power and register disagree a thousandfold, so that one of their units is wrong.

cimport cython
from libc.math cimport INFINITY, NAN, isnan

cdef int STEPS_TO_BE_SURE = 3


@cython.final
cdef class UnitCheck:
    """Compares each rise of the import register with the mean power reported since the one before."""

    cdef double time, kwh, sum_w
    cdef long long count, votes

    def __init__(self):
        self.time = self.kwh = NAN

    cdef void add(self, double time, double power_w, double import_kwh) noexcept:
        if 0 < power_w < INFINITY:
            self.sum_w += power_w
            self.count += 1
        if not isnan(import_kwh) and import_kwh != self.kwh:
            if import_kwh > self.kwh and time > self.time and self.count:
                ratio = (import_kwh - self.kwh) * 3.6e6 / (time - self.time) * self.count / self.sum_w
                vote = 1 if 200 < ratio < 5000 else -1 if 200 < 1 / ratio < 5000 else 0
                self.votes = self.votes + vote if self.votes * vote > 0 else vote
            self.time, self.kwh, self.sum_w, self.count = time, import_kwh, 0.0, 0

    def fault(self, str meter):
        if abs(self.votes) < STEPS_TO_BE_SURE:
            return None
        pace, cure = ("faster", 'power_unit = "kW" or energy_unit = "Wh"')
        if self.votes < 0:
            pace, cure = ("slower", 'power_unit = "W" or energy_unit = "kWh"')
        return f"The register of meter {meter} rises about 1000 times {pace} than its power implies. Set {cure}."
