from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from modelctl import schema
from modelctl.errors import BadInput


class Place(NamedTuple):
    host: str
    port: int = 80


@dataclass
class Sample:
    name: str
    wait: schema.Duration | None = None
    share: float = 0.5
    tags: list[str] = field(default_factory=list)
    place: Place | None = None


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"Nme": "x"}, "There is no setting 'Nme'. Did you mean name?"),
        ({"place": 1}, "There is no setting 'place'. Use: name, wait, share, tags"),
        ({"wait": 15}, 'wait must be a time in quotes, such as "15m".'),
        ({"share": True}, "share must be a number without quotes."),
        ({"tags": ["a", 1]}, "tags must be a list of texts in quotes."),
    ],
)
def test_a_field_is_all_that_a_setting_needs(table, said):
    types = schema.types_of(Sample, without=["place"])
    schema.check({"name": "x", "wait": "1m", "share": 1, "tags": ["a"]}, types)
    with pytest.raises(BadInput) as caught:
        schema.check(table, types)
    assert str(caught.value.problem) == said


@pytest.mark.parametrize("place", [["h", 1, "later"], {"host": "h", "port": 1, "later": 2}])
def test_stored_state_may_come_from_a_later_release(place):
    stored = {"name": "x", "later": True, "place": place}
    assert schema.restore(Sample, stored) == Sample("x", place=Place("h", 1))


@pytest.mark.parametrize(
    "stored", [None, ["x"], {}, {"name": None}, {"name": "x", "place": ["h", "80"]}]
)
def test_damaged_state_is_not_restored(stored):
    with pytest.raises(ValueError, match=r"name|port|object"):
        schema.restore(Sample, stored)
