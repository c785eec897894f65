"""The features of a step that come from the edges in sight of it."""

from libc.limits cimport INT_MAX
from libc.stdlib cimport abs
from edge_agent.analysis.appliances.edges cimport LARGE_EDGE_W, SMALL_EDGE_W, Edge, mean_zigzag

cdef enum:
    PULSES = 3
    STANDING = 3
    ENDING = 2
    HEATINGS = 2
    SHORTEST_HEATING_S = 300
    LEAST_LOAD_W = 50
    LOAD_COLUMNS = 14
    # How many steps before a rise are looked at for a pump or a drum that was already running.
    LEAD_IN = 30


cdef float* describe_edges(const Sight* sight, int step_s, float* out) noexcept nogil:
    out = nearest(sight, -1, SMALL_EDGE_W, 3, out)
    out = nearest(sight, 1, SMALL_EDGE_W, 2, out)
    out = nearest(sight, -1, LARGE_EDGE_W, 4, out)
    out = nearest(sight, 1, LARGE_EDGE_W, 2, out)
    out = pulses(sight, out)
    out = standing(sight, out)
    out = ending(sight, out)
    out = load(sight, latest_standing(sight, sight.later, LEAST_LOAD_W, LARGE_EDGE_W), out)
    out = load(sight, latest_standing(sight, sight.later, LARGE_EDGE_W, INT_MAX), out)
    return heatings(sight, SHORTEST_HEATING_S // step_s, out)


cdef float* nearest(const Sight* sight, int sign, int least_w, int wanted, float* out) noexcept nogil:
    """Size and distance of the nearest edges of at least `least_w`, in the past (-1) or the future (1)."""
    cdef const Edge* edges = sight.signal.edges
    cdef float* end = out + 2 * wanted
    cdef int i = sight.later if sign > 0 else sight.later - 1
    while sight.first <= i < sight.stop and out < end:
        if abs(edges[i].size) >= least_w:
            out[0], out[1] = edges[i].size, abs(edges[i].at - sight.t)
            out += 2
        i += sign
    while out < end:
        out[0], out[1] = 0, NEVER
        out += 2
    return end


cdef float* pulses(const Sight* sight, float* out) noexcept nogil:
    """Size, length and age of the longest large pulse in sight, and of the latest few."""
    cdef const Edge* edges = sight.signal.edges
    cdef int i, length, found = 0, t = sight.t
    for i in range(PULSES + 1):
        out[3 * i], out[3 * i + 1], out[3 * i + 2] = 0, 0, NEVER
    for i in range(sight.stop - 1, sight.first - 1, -1):
        if edges[i].rise < sight.first:
            continue
        length = edges[i].at - edges[edges[i].rise].at
        if length > out[1]:
            out[0], out[1], out[2] = -edges[i].size, length, t - edges[i].at
        if found < PULSES:
            found += 1
            out[3 * found], out[3 * found + 1], out[3 * found + 2] = -edges[i].size, length, t - edges[i].at
    return out + 3 * (PULSES + 1)


cdef int latest_standing(const Sight* sight, int before, int least_w, int below_w) noexcept nogil:
    """The latest rise of such a size before the edge `before` that the power has not fallen back from, or -1."""
    cdef const Edge* edges = sight.signal.edges
    cdef int i, low = sight.signal.level[sight.t]
    for i in range(sight.later - 1, sight.first - 1, -1):
        low = min(low, edges[i].after)
        if i < before and least_w <= edges[i].size < below_w and 2 * (edges[i].after - low) < edges[i].size:
            return i
    return -1


cdef float* standing(const Sight* sight, float* out) noexcept nogil:
    """Size, age and inrush of the latest rises that still stand: what is on."""
    cdef const Edge* edges = sight.signal.edges
    cdef int _, i = sight.later
    for _ in range(STANDING):
        if i >= 0:
            i = latest_standing(sight, i, SMALL_EDGE_W, INT_MAX)
        if i >= 0:
            out[0], out[1], out[2] = edges[i].size, sight.t - edges[i].at, edges[i].inrush
        else:
            out[0], out[1], out[2] = 0, NEVER, 0
        out += 3
    return out


cdef float* ending(const Sight* sight, float* out) noexcept nogil:
    """Size and distance of the first falls that no later rise accounts for: what is on and will stop."""
    cdef const Edge* edges = sight.signal.edges
    cdef float* end = out + 2 * ENDING
    cdef int i, low = sight.signal.level[sight.t]
    for i in range(sight.later, sight.stop):
        if edges[i].size < 0 and 2 * (low - edges[i].after) > -edges[i].size and out < end:
            out[0], out[1] = -edges[i].size, edges[i].at - sight.t
            out += 2
        low = min(low, edges[i].after)
    while out < end:
        out[0], out[1] = 0, NEVER
        out += 2
    return end


cdef float* load(const Sight* sight, int rise, float* out) noexcept nogil:
    """The load that a standing rise began: its size, length and texture, and how edges of that size came and went.

    Whatever an appliance's power, a thermostat or a programme shows in these.
    """
    cdef const Signal* signal = sight.signal
    cdef const Edge* edges = signal.edges
    cdef int i, rises = 0, falls = 0, last_rise = -1, last_fall = -1, fall = -1, again = NEVER
    for i in range(LOAD_COLUMNS):
        out[i] = -NEVER
    if rise < 0:
        return out + LOAD_COLUMNS
    cdef Edge began = edges[rise]
    for i in range(sight.first, sight.stop):
        if 8 * abs(abs(edges[i].size) - began.size) > began.size + 80:
            continue
        if i < rise and edges[i].size > 0:
            rises, last_rise = rises + 1, i
        elif i < rise:
            falls, last_fall = falls + 1, i
        elif i >= sight.later and edges[i].size < 0 and fall < 0:
            fall = i
        elif edges[i].size > 0 and fall >= 0:
            again = min(again, edges[i].at - edges[fall].at)
    cdef int end = edges[fall].first if fall >= 0 else sight.seen
    cdef int lead_in = max(began.first - LEAD_IN, edges[sight.first].first), low = signal.level[began.first]
    for i in range(lead_in, began.first):
        low = min(low, signal.level[i])
    out[0], out[1], out[2] = began.size, sight.t - began.at, end - began.at
    out[3], out[4] = mean_zigzag(signal, began.last, end), signal.level[sight.t] - began.after
    out[5], out[6] = signal.level[began.first] - low, mean_zigzag(signal, lead_in, began.first)
    out[7], out[8], out[9] = rises, falls, again
    if fall >= 0:
        out[10] = began.size + edges[fall].size
    if last_fall >= 0:
        out[11] = edges[last_fall].at - began.at
    if last_fall > last_rise >= 0:
        out[12] = edges[last_fall].at - edges[last_rise].at
    if last_rise >= 0:
        out[13] = -abs(began.size - edges[last_rise].size)
    return out + LOAD_COLUMNS


cdef float* heatings(const Sight* sight, int shortest, float* out) noexcept nogil:
    """The latest long pulses, as a wet appliance's heater makes, and what went on during and after each."""
    cdef const Signal* signal = sight.signal
    cdef const Edge* fall
    cdef const Edge* rise
    cdef float* end = out + 7 * HEATINGS
    cdef int i, until = sight.t
    for i in range(sight.later - 1, sight.first - 1, -1):
        fall = signal.edges + i
        if out == end or fall.rise < sight.first or fall.at - signal.edges[fall.rise].at < shortest:
            continue
        rise = signal.edges + fall.rise
        out[0], out[1], out[2], out[3] = -fall.size, fall.at - rise.at, until - fall.at, sight.t - rise.at
        out[4], out[5] = mean_zigzag(signal, rise.last, fall.first), mean_zigzag(signal, fall.last, until)
        out[6] = signal.level[sight.t] - fall.after
        until = rise.first
        out += 7
    while out < end:
        out[0], out[1], out[2], out[3], out[4], out[5], out[6] = 0, 0, NEVER, NEVER, -1, -1, -NEVER
        out += 7
    return end


cdef float* follow_band(const Sight* sight, int least_w, int most_w, float* out) noexcept nogil:
    """The last and next rise and fall of one size, and whether the load between them is still there."""
    cdef const Edge* edges = sight.signal.edges
    cdef int t = sight.t, now = sight.signal.level[t]
    cdef int i, count = 0, low = now, rise = -1, fall = -1, next_rise = NEVER, next_fall = NEVER
    cdef int kept = -NEVER, still_kept = -NEVER, pulse = 0
    for i in range(sight.later - 1, sight.first - 1, -1):
        low = min(low, edges[i].after)
        if least_w <= edges[i].size <= most_w:
            count += 1
            if rise < 0:
                rise, kept = i, low - edges[i].after
            if fall >= 0 and not pulse:
                pulse = edges[fall].at - edges[i].at
        elif least_w <= -edges[i].size <= most_w and fall < 0:
            fall = i
    low = now
    for i in range(sight.later, sight.stop):
        if least_w <= edges[i].size <= most_w:
            next_rise = min(next_rise, edges[i].at - t)
        elif least_w <= -edges[i].size <= most_w and next_fall == NEVER:
            next_fall, still_kept = edges[i].at - t, low - edges[i].after + edges[i].size
        low = min(low, edges[i].after)
    out[0] = t - edges[rise].at if rise >= 0 else NEVER
    out[1] = t - edges[fall].at if fall >= 0 else NEVER
    out[2], out[3], out[4], out[5] = out[1] - out[0], next_fall, next_rise - next_fall, count
    out[6], out[7], out[8] = kept, still_kept, pulse
    out[9] = edges[rise].inrush if rise >= 0 else -NEVER
    out[10] = now - edges[rise].after if rise >= 0 else -NEVER
    return out + BAND_COLUMNS
