"""Lengths on the WGS 84 ellipsoid. Coordinates are degrees and lengths are metres.

Searches compare squared **chords**, the straight lines through the earth, which take only polynomials. Just the
shortest chord between two rows is turned into the length of a geodesic.
"""

from math import atan2, factorial, pi, sqrt
from typing import NamedTuple

from geodist.kernels.jit import Box, inline, routine
from geodist.kernels.memory import multiply_add

RADIUS = 6378137.0
FLATTENING = 1 / 298.257223563
ECCENTRICITY2 = FLATTENING * (2 - FLATTENING)
RADIANS = pi / 180
SEAM_SLACK = 1e-6  # Degrees. Real files overshoot the antimeridian and the poles by rounding.

_POLAR_RADIUS = RADIUS * (1 - FLATTENING)
_LEAST_MERIDIAN_RADIUS = RADIUS * (1 - ECCENTRICITY2)
LEAST_DEGREE = _LEAST_MERIDIAN_RADIUS * RADIANS  # Of latitude, in metres.
_FLATTEST, _ROUNDEST = 6.41e6, 6.32e6  # Beyond every radius of curvature.
_SHORT = 200e3  # Up to here a geodesic is an arc of a circle, to a tenth of a millimetre.
_NOISE = 1e-12  # Degrees; more than the rounding in a chord.

# Taylor series, the highest power first.
_SINE = tuple((-1) ** n / factorial(2 * n + 1) for n in reversed(range(10)))
_COSINE = tuple((-1) ** n / factorial(2 * n) for n in reversed(range(10)))
_LOW_SINE = _SINE[-6:]  # Ends on a negative term, so it never exceeds the sine.
_INVERSE_ROOT = (63 / 256, 35 / 128, 5 / 16, 3 / 8, 1 / 2, 1.0)  # Of 1 - u.
_ARC = (5 / 7168, 3 / 640, 1 / 24, 1.0)  # An arc over its chord, by (chord / radius)^2.
_ZONE = tuple(_POLAR_RADIUS**2 * (n + 1) / (2 * n + 1) * ECCENTRICITY2**n for n in reversed(range(6)))


class Parallel(NamedTuple):
    sine: float
    cosine: float
    radius: float  # From the axis.
    height: float  # Above the equator's plane.
    meridian_radius: float


class Chord(NamedTuple):
    squared: float
    east: float  # Its parts in the tangent plane at its end.
    north: float
    x_scale: float  # The metres in a degree there.
    y_scale: float


@inline
def _series(terms: tuple[float, ...], x: float) -> float:
    """The odd and the even terms are summed side by side, so that neither waits for the other."""
    odd, even = terms[0], terms[1]
    for i in range(2, len(terms), 2):
        odd, even = multiply_add(odd, x * x, terms[i]), multiply_add(even, x * x, terms[i + 1])
    return multiply_add(odd, x, even)


@inline
def _sine_cosine(angle: float) -> tuple[float, float]:
    """Of up to a right angle either way, in radians."""
    return angle * _series(_SINE, angle * angle), _series(_COSINE, angle * angle)


@inline
def _low_sine(angle: float) -> float:
    return angle * _series(_LOW_SINE, angle * angle)


@inline
def parallel_at(latitude: float) -> Parallel:
    sine, cosine = _sine_cosine(latitude * RADIANS)
    cosine, stretch = max(cosine, 0.0), _series(_INVERSE_ROOT, ECCENTRICITY2 * sine * sine)
    polar = _LEAST_MERIDIAN_RADIUS * stretch
    return Parallel(sine, cosine, RADIUS * stretch * cosine, polar * sine, polar * stretch * stretch)


@inline
def zone_area(latitude: float) -> float:
    """Between the equator and this parallel, for each radian of longitude."""
    sine = _sine_cosine(latitude * RADIANS)[0]
    return sine * _series(_ZONE, sine * sine)


@inline
def _within_half_turn(degrees: float) -> float:
    return degrees - 360 if degrees > 180 else degrees + 360 if degrees < -180 else degrees


@inline
def chord(origin: Parallel, east: float, latitude: float) -> Chord:
    """To a place that many degrees east."""
    place = parallel_at(latitude)
    sine, cosine = _sine_cosine(_within_half_turn(east) * (RADIANS / 2))
    outwards, upwards = place.radius - origin.radius, place.height - origin.height
    across = 2 * origin.radius * sine
    squared = outwards * outwards + upwards * upwards + 2 * place.radius * sine * across
    northwards = place.cosine * upwards - place.sine * (outwards + across * sine)
    return Chord(squared, across * cosine, northwards, place.radius * RADIANS, place.meridian_radius * RADIANS)


@inline
def _low_radius(box: Box) -> float:
    """At most that of any of the box's parallels."""
    cosine = _low_sine(max(90 - max(abs(box[1]), abs(box[3])), 0.0) * RADIANS)
    return RADIUS * cosine * (1 + ECCENTRICITY2 / 2 * (1 - cosine * cosine))


@inline
def least_chord(a: Box, b: Box) -> float:
    """At most the squared chord between any two places in the boxes."""
    direct, round_the_back = max(b[0] - a[2], a[0] - b[2]), 360 - max(a[2], b[2]) + min(a[0], b[0])
    across = 2 * _low_sine(max(min(direct, round_the_back) - _NOISE, 0.0) * (RADIANS / 2))
    south, north = min(a[3], b[3]), max(a[1], b[1])
    rise, middle = max(north - south - _NOISE, 0.0) * RADIANS, _low_sine((north + south) * (RADIANS / 2))
    meridian_radius = _LEAST_MERIDIAN_RADIUS * (1 + ECCENTRICITY2 * (1.5 * middle * middle - rise * rise / 2))
    upwards = 2 * meridian_radius * _low_sine(rise / 2)
    return upwards * upwards + _low_radius(a) * _low_radius(b) * across * across


@inline
def _chord_on_circle(metres: float, radius: float) -> float:
    return (2 * radius * _sine_cosine(min(metres * (0.5 / radius), pi / 2))[0]) ** 2


@inline
def longest_chord(metres: float) -> float:
    """At least the squared chord of any geodesic of this length."""
    return _chord_on_circle(metres, _FLATTEST)


@inline
def shortest_chord(metres: float) -> float:
    return _chord_on_circle(metres, _ROUNDEST)


@inline
def surroundings(box: Box, metres: float) -> Box:
    """A box that holds every place within that distance. At the antimeridian or a pole it spans all longitudes."""
    rise = metres * (1 / LEAST_DEGREE) + _NOISE
    band = (-360.0, box[1] - rise, 360.0, box[3] + rise)
    run = (metres / RADIANS + _NOISE * RADIUS) / _low_radius(band)
    if box[0] - run > SEAM_SLACK - 180 and box[2] + run < 180 - SEAM_SLACK:
        return box[0] - run, band[1], box[2] + run, band[3]
    return band


@inline
def local_plane(south: float, north: float) -> tuple[float, float, float]:
    """The metres in a degree of longitude and of latitude midway, and by what share they differ within the band."""
    middle, rise = parallel_at((south + north) / 2), (north - south) * (RADIANS / 2)
    x_scale = max(middle.radius * RADIANS, 1e-9)
    drift = 1.02 * rise * (min(abs(middle.sine) + rise, 1.0) * (RADIUS * RADIANS) / x_scale + 0.011) + 1e-8
    return x_scale, middle.meridian_radius * RADIANS, drift


@inline
def geodesic(ends: Box, squared_chord: float) -> float:
    if squared_chord > _SHORT**2:
        return _long_geodesic(ends)
    # Euler's formula for the curvature along the chord, halfway.
    sine2 = _low_sine((ends[1] + ends[3]) * (RADIANS / 2)) ** 2
    level = 1 - ECCENTRICITY2 * sine2
    stretch = _series(_INVERSE_ROOT, ECCENTRICITY2 * sine2)
    northwards = (LEAST_DEGREE * stretch**3 * (ends[3] - ends[1])) ** 2
    extra = ECCENTRICITY2 / (1 - ECCENTRICITY2) * (1 - sine2)
    bend = (squared_chord + northwards * extra * (2 + extra)) * level * (1 / RADIUS**2)
    return sqrt(squared_chord) * _series(_ARC, bend)


@inline
def _reduced(latitude: float) -> tuple[float, float]:
    place = parallel_at(latitude)
    return place.height * (1 / _POLAR_RADIUS), place.radius * (1 / RADIUS)


@routine
def _long_geodesic(ends: Box) -> float:
    """Vincenty's series. His iteration can circle near the antipode, where bisection takes over.

    The unknown is how far the longitude on the auxiliary sphere falls short of a half turn.
    """
    (sine_a, cosine_a), (sine_b, cosine_b) = _reduced(ends[1]), _reduced(ends[3])
    skew = cosine_a * sine_b + sine_a * cosine_b
    skew = skew if abs(skew) > 1e-13 else 1e-13  # Exact antipodes have no direction.
    low = 0.0
    high = given = (180 - abs(_within_half_turn(ends[2] - ends[0]))) * RADIANS
    lead = FLATTENING * cosine_a * cosine_b
    short = given - lead * (1 + lead) * _low_sine(min(given, pi - given))
    for step in range(120):
        half_sine, half_cosine = _sine_cosine(short / 2)
        fold = 2 * half_sine * half_sine
        east, north = cosine_b * 2 * half_sine * half_cosine, skew - sine_a * cosine_b * fold
        sine, cosine = sqrt(east * east + north * north), sine_a * sine_b + cosine_a * cosine_b * (fold - 1)
        arc, azimuth_sine = atan2(sine, cosine), cosine_a * east / sine
        tilt = 1 - azimuth_sine * azimuth_sine
        middle = min(max(cosine - 2 * sine_a * sine_b / tilt, -1.0), 1.0) if tilt > 0 else 0.0
        c = FLATTENING / 16 * tilt * (4 + FLATTENING * (4 - 3 * tilt))
        detour = arc + c * sine * (middle + c * cosine * (2 * middle * middle - 1))
        wanted = given - (1 - c) * FLATTENING * azimuth_sine * detour
        # Clairaut's relation makes up for a small miss, except near the antipode.
        if (wanted - short) ** 2 < (1e-11 * sine if cosine > -0.9 else 4e-24):
            break
        low, high = (short, high) if wanted > short else (low, short)
        short = wanted if step < 8 and low < wanted < high else (low + high) / 2
    u = tilt * (RADIUS**2 / _POLAR_RADIUS**2 - 1)
    scale = 1 + u / 16384 * (4096 + u * (-768 + u * (320 - 175 * u)))
    b = u / 1024 * (256 + u * (-128 + u * (74 - 47 * u)))
    wobble = cosine * (2 * middle * middle - 1) - b / 6 * middle * (4 * sine * sine - 3) * (4 * middle * middle - 3)
    missed = RADIUS * azimuth_sine * (short - wanted)
    return _POLAR_RADIUS * scale * (arc - b * sine * (middle + b / 4 * wobble)) + missed
