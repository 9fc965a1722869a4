"""The units that follow a number in an answer, so that 0.5 g equals 500 mg and 5 g is not 5 mg."""

import re

_DAY = 86_400
_SCALES: dict[str, dict[str, float]] = {
    "mass": {
        "kg kilogram": 1e3,
        "g gram": 1,
        "mg milligram": 1e-3,
        "mcg ug μg microgram": 1e-6,
        "ng": 1e-9,
        "pg": 1e-12,
        "lb pound": 453.59237,
    },
    "volume": {
        "l liter litre": 1,
        "dl": 0.1,
        "ml cc cm3 milliliter millilitre": 1e-3,
        "ul μl mm3": 1e-6,
        "fl": 1e-15,
    },
    # A milliequivalent is a millimole of a singly charged ion, such as sodium.
    "amount": {"mol": 1, "mmol meq mosm mosmol": 1e-3, "umol μmol": 1e-6, "nmol": 1e-9, "pmol": 1e-12},
    "time": {
        "ms msec millisecond": 1e-3,
        "s sec second": 1,
        "min minute": 60,
        "h hr hour": 3600,
        "d day": _DAY,
        "wk week": 7 * _DAY,
        "month": 30.4375 * _DAY,
        "yr year": 365.25 * _DAY,
    },
    "length": {"m meter metre": 1, "cm": 0.01, "mm": 1e-3},
    "area": {"m2": 1, "cm2": 1e-4, "mm2": 1e-6},
    "pressure": {"mmhg": 1, "kpa": 7.50062, "cmh2o": 0.735559},
    "share": {"% percent": 1},
    "activity": {"u iu unit": 1, "miu": 1e-3},
    "radiation": {"gy": 1, "cgy": 0.01, "mgy": 1e-3},
    "energy": {"kcal": 1},
    "rate": {"bpm": 1},
    "celsius": {"°c": 1},
    "fahrenheit": {"°f": 1},
    "score": {"point pt": 1},
    "frequency": {"time": 1},
    "dose": {"dose": 1},
}
_UNITS = {
    name: (dimension, scale)
    for dimension, scales in _SCALES.items()
    for names, scale in scales.items()
    for name in names.split()
}
_NAME = "(?:mm hg|" + "|".join(sorted(_UNITS, key=len, reverse=True)) + r")s?(?![\w'-])"
UNIT = rf"(?i:{_NAME}(?:(?: ?/ ?| per )(?:1\.73 ?)?{_NAME}){{0,3}})"
"""A pattern for a unit, such as mL/min/1.73 m2."""


def convert(amount: float, unit: str, into: str) -> float | None:
    """The amount in the other unit, or None if the units measure different things.

    A missing unit is implied, and so is a missing suffix such as the "/day" of mg/day. A dose per kilogram or
    square metre is never the whole dose, and nor is a concentration, so mg/kg and mg/mL are not mg.
    """
    shorter, longer = sorted(parts := (_parts(unit), _parts(into)), key=len)
    if len(shorter) == 1 < len(longer) and longer[1][0] in ("mass", "area", "volume"):
        return None
    for position, (given, wanted) in enumerate(zip(*parts, strict=False)):
        if given[0] != wanted[0]:
            return None
        amount *= wanted[1] / given[1] if position else given[1] / wanted[1]
    return amount


def measures(unit: str) -> str | None:
    """What the unit's first part measures, such as "mass" for mg/kg. None if there is no unit."""
    return next((dimension for dimension, _ in _parts(unit)), None)


def _parts(unit: str) -> list[tuple[str, float]]:
    names = (name.replace(" ", "") for name in re.findall(_NAME, unit.lower()))
    return [_UNITS.get(name) or _UNITS[name[:-1]] for name in names]
