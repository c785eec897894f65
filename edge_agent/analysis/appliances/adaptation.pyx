"""What a home's own mains teaches a model: which appliances it has, and how much power they draw."""

import numpy as np

from libc.math cimport fabs

cdef enum:
    # Lessons take effect at multiples of this, so that a replay after a restart finds the ones that it first used.
    PERIOD_S = 4 * 3600
    DAY_S = 86400

cdef enum:
    # The columns of the state: what has been seen so far, then the lessons of this period and of the one before.
    CREDIT, RATIO, CURRENT_CREDIT, CURRENT_RATIO, EARLIER_CREDIT, EARLIER_RATIO, COLUMNS

cdef enum:
    # The columns of the habits.
    NEED, DOUBT_S, FIRST_CREDIT, OWNER_ODDS

# The probability that counts as sure. Trees are bolder in the house that they learnt from.
cdef double SURE = 0.85, SURE_IF_FAMILIAR = 0.95
# A holiday does not make an appliance vanish.
cdef double MOST_CREDIT_S = 30 * DAY_S
# Each clear switch moves an appliance's power this share of the way to what the mains showed.
cdef double RATIO_RATE = 0.03
cdef double LEAST_SWITCH_W = 40


cdef class Adaptation:
    """One home's lessons.

    An appliance earns credit while it is surely on and spends it as time passes, and is reported only while it has
    some. It must keep up a small part of its usual time on, and more if that is much of the day, as a fridge's is.
    """

    cdef double[:, ::1] state
    cdef const double[:, ::1] habits
    cdef float[:, ::1] previous
    cdef float previous_mains
    cdef long long previous_time, counted_to
    cdef int step_s
    cdef bint listed, familiar
    cdef double sure

    def __init__(self, habits, int step_s, bint listed, bint familiar, bytes memory=b""):
        """`habits` comes from `expected_habits`, and `memory` from a home with the same ones.

        Appliances that the user has `listed` are reported whatever their credit. A model that is `familiar` with
        the home knows their power already, and is believed whenever it is sure.
        """
        self.habits, self.step_s, self.listed, self.familiar = habits, step_s, listed, familiar
        self.sure = SURE_IF_FAMILIAR if familiar else SURE
        self.previous = np.zeros((len(habits), 2), np.float32)
        self.counted_to = self.previous_time = -PERIOD_S
        state = np.ones((len(habits), COLUMNS))
        state[:, ::2] = habits[:, FIRST_CREDIT, None]
        if len(memory) == 8 + state.nbytes and np.isfinite(remembered := np.frombuffer(memory, "<f8")).all():
            self.counted_to = np.clip(remembered[0], -PERIOD_S, 2.0**33)
            state[:] = remembered[1:].reshape(state.shape)
        self.state = state

    def memory(self):
        return np.append(self.counted_to, self.state).astype("<f8").tobytes()

    def copy(self):
        cdef Adaptation copy = Adaptation(np.asarray(self.habits), self.step_s, self.listed, self.familiar,
                                          self.memory())
        copy.previous[:] = self.previous
        copy.previous_mains, copy.previous_time = self.previous_mains, self.previous_time
        return copy

    def apply(self, const int[::1] numbers, const float[::1] mains, float[:, ::1] watts, float[:, ::1] on,
              Py_ssize_t start, Py_ssize_t stop):
        """Learns from the steps from `start` to `stop`, and corrects them in place. No step teaches twice."""
        cdef Py_ssize_t t, i, count = self.state.shape[0]
        if not 0 <= start <= stop <= min(numbers.shape[0], mains.shape[0], watts.shape[0], on.shape[0]) or not (
            watts.shape[1] == on.shape[1] == count
        ):
            raise ValueError("the estimates have the wrong shape")
        cdef long long time
        cdef int lesson
        cdef bint owned
        cdef double odds, gain
        for t in range(start, stop):
            if numbers[t] < 0:
                continue
            time = <long long>numbers[t] * self.step_s
            if time > self.counted_to:
                self.learn(time, mains[t], &watts[t, 0], &on[t, 0])
            lesson = CURRENT_CREDIT if time // PERIOD_S == self.counted_to // PERIOD_S else EARLIER_CREDIT
            self.previous_time, self.previous_mains = time, mains[t]
            for i in range(count):
                self.previous[i, 0], self.previous[i, 1] = watts[t, i], on[t, i]
                owned = self.listed or self.state[i, lesson + CREDIT] > 0 or (self.familiar and on[t, i] > self.sure)
                odds = self.habits[i, OWNER_ODDS]
                gain = odds / (1 + (odds - 1) * on[t, i]) if owned else 0
                watts[t, i] *= gain * self.state[i, lesson + RATIO]
                on[t, i] *= gain

    cdef void learn(self, long long time, float mains, const float* watts, const float* on) noexcept:
        cdef Py_ssize_t i
        cdef double need, doubt_s, change, ratio
        cdef double* state
        for i in range(self.state.shape[0]):
            state, need, doubt_s = &self.state[i, 0], self.habits[i, NEED], self.habits[i, DOUBT_S]
            if time // PERIOD_S != self.counted_to // PERIOD_S:
                state[EARLIER_CREDIT], state[EARLIER_RATIO] = state[CURRENT_CREDIT], state[CURRENT_RATIO]
                state[CURRENT_CREDIT], state[CURRENT_RATIO] = state[CREDIT], state[RATIO]
            state[CREDIT] += self.step_s * ((1 / need if on[i] > self.sure else 0) - 1)
            state[CREDIT] = min(max(state[CREDIT], -doubt_s), MOST_CREDIT_S)

            change = watts[i] - self.previous[i, 0]
            if (
                not self.familiar
                and time == self.previous_time + self.step_s
                and fabs(change) > max(LEAST_SWITCH_W, 0.5 * max(watts[i], self.previous[i, 0]))
                and (on[i] if change > 0 else self.previous[i, 1]) > self.sure
            ):
                ratio = (mains - self.previous_mains) / change
                if 0.6 < ratio < 1.6:
                    state[RATIO] += RATIO_RATE * (ratio - state[RATIO])
        self.counted_to = time


def expected_habits(appliances):
    """By appliance: the share of time that it must be surely on, how long doubt lasts, its first credit, and how much
    likelier it is to be on in a home that has it than in one of the training houses.
    """
    usual = np.array([max(1 - appliance.frequencies[0], 1e-4) for appliance in appliances])
    doubt_s = np.minimum(4 * 3600 / usual, 4 * DAY_S)
    owned = np.array([appliance.houses / (appliance.houses + appliance.houses_without) for appliance in appliances])
    first_credit = np.where(owned > 0.5, doubt_s, -doubt_s)
    return np.column_stack([usual * (0.04 + 0.6 * usual), doubt_s, first_credit, 1 / owned])
