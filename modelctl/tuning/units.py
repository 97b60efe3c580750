"""Read the unit after a number, so that 5 cm is 50 mm and is not 5 m."""

import re
from fractions import Fraction
from typing import NamedTuple

# For each dimension: the size of a unit, its symbols, and after a slash its names.
_TABLE = {
    "length": """1 m/meter metre; 1e3 km/kilometer kilometre; 1e-2 cm/centimeter centimetre;
        1e-3 mm/millimeter millimetre; 1e-9 nm/nanometer; 0.0254 /inch; 0.3048 ft/foot feet;
        0.9144 yd/yard; 1609.344 mi/mile""",
    "mass": """1 g/gram; 1e3 kg/kilogram; 1e-3 mg/milligram; 1e6 /tonne;
        453.59237 lb lbs/pound; 28.349523125 oz/ounce""",
    "time": """1 s/sec second; 1e-3 ms/millisecond; 60 /min minute; 3600 h/hr hour; 86400 /day;
        604800 /week""",
    "calendar": "1 /month; 12 /yr year",
    "volume": """1 L l/liter litre; 1e-3 mL ml/milliliter millilitre; 3.785411784 gal/gallon;
        0.946352946 qt/quart; 0.473176473 /pint; 0.2365882365 /cup""",
    "land": "1 ha/hectare; 0.40468564224 /acre",
    "molarity": "1 M/molar; 1e-3 mM/millimolar",
    "electronvolts": "1 eV/electronvolt; 1e3 keV/; 1e6 MeV/; 1e9 GeV/",
    "money": "1 USD/dollar; 0.01 ¢/cent",
    "euros": "1 EUR/euro",
    "force": "1 N/newton; 1e3 kN/kilonewton",
    "energy": "1 J/joule; 1e3 kJ/kilojoule; 1e6 MJ/; 3.6e6 kWh/; 4.184 cal/; 4184 kcal/",
    "power": "1 W/watt; 1e3 kW/kilowatt; 1e6 MW/megawatt; 1e-3 mW/milliwatt",
    "pressure": "1 Pa/pascal; 1e3 kPa/kilopascal; 1e6 MPa/; 101325 atm/atmosphere",
    "frequency": "1 Hz/hertz; 1e3 kHz/kilohertz; 1e6 MHz/megahertz; 1e9 GHz/gigahertz",
    "voltage": "1 V/volt; 1e3 kV/kilovolt; 1e-3 mV/millivolt",
    "current": "1 A/amp ampere; 1e-3 mA/milliamp",
    "resistance": "1 Ω \\Omega/ohm; 1e3 kΩ/kilohm",
    "amount": "1 mol/mole; 1e-3 mmol/millimole",
    "angle": "1 °/degree",
    "radian": "1 rad/radian",
    "celsius": "1 °C/celsius",
    "fahrenheit": "1 °F/fahrenheit",
    "kelvin": "1 K/kelvin",
    "bytes": "1 KB kB/kilobyte; 1e3 MB/megabyte; 1e6 GB/gigabyte; 1e9 TB/terabyte",
}
_RESPELLINGS = (
    (r"\bmph\b", "mi/h"),
    (r"\b(?:kph|kmh)\b", "km/h"),
    (r"(?:° ?|degrees? )([CF])(?:elsius|ahrenheit)?\b", r"°\1"),
    (r"\b(?:square|sq\.?) (\w+)|(\w+) squared", r"\1\2^2"),
    (r"\bcubic (\w+)", r"\1^3"),
    (r" per | an(?= hour)| ?/ ?", "/"),
    (r" ?(?:·|\\cdot) ?", " "),
    (r"^ ?in$", "inch"),
)
_FACTOR = re.compile(r"([ /-]?) ?(\\?[A-Za-z°Ω¢]+)(?:\^(-?\d))?(?![\w'])")


class Unit(NamedTuple):
    size: Fraction
    dimensions: tuple[tuple[str, int], ...]

    def per_one(self, other: "Unit") -> Fraction | None:
        """Return how many of `other` make one of this, or None if they measure other things."""
        if self.dimensions == other.dimensions:
            return self.size / other.size
        kinds = {name for name, _ in self.dimensions + other.dimensions}
        # A temperature is often given in plain degrees.
        if kinds in ({"angle", "celsius"}, {"angle", "fahrenheit"}):
            return Fraction(1)
        return None


def _spellings() -> dict[str, tuple[str, Fraction]]:
    known = {}
    for dimension, units in _TABLE.items():
        for unit in units.split(";"):
            (size, *symbols), names = (part.split() for part in unit.split("/"))
            for word in (*symbols, *(name + end for name in names for end in ("", "s", "es"))):
                known[word] = dimension, Fraction(size)
    return known


_KNOWN = _spellings()


def leading_unit(text: str) -> tuple[Unit | None, str]:
    """Read the unit that a text begins with, if it does, and return the rest of the text too."""
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    size, powers, end = Fraction(1), dict[str, int](), 0
    while factor := _FACTOR.match(text, end):
        word = factor[2] if factor[2] in _KNOWN or len(factor[2]) < 4 else factor[2].lower()
        if word not in _KNOWN:
            break
        dimension, each = _KNOWN[word]
        power = int(factor[3] or 1) * (-1 if factor[1] == "/" else 1)
        size *= each**power
        powers[dimension] = powers.get(dimension, 0) + power
        end = factor.end()
    return Unit(size, tuple(sorted(powers.items()))) if end else None, text[end:]


def unit_asked_for(question: str) -> Unit | None:
    """Find the unit of "How many hours" or "in metres", for a reference that is a bare number."""
    asked = re.finditer(r"\b(?:[Hh]ow many(?: more)?|[Ii]n) (?=[a-z]{2})", question)
    units = [leading_unit(question[each.end() : each.end() + 40])[0] for each in asked]
    return next(filter(None, reversed(units)), None)
