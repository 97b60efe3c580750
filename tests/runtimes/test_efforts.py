"""Efforts at which a template opens reasoning with markers of their own."""

from pathlib import Path

import pytest

from modelctl.budget.profiles import load_profile
from modelctl.budget.recognition import Model
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import ReasoningSetup
from modelctl.runtimes.vllm.budgeting import effort_map
from tests.budget.templates import MARKERS_BY_EFFORT

MAP = "reasoning-effort-map"


@pytest.mark.parametrize(
    ("profile", "users_own", "can_map", "renamed", "warns"),
    [
        ("action", None, True, {"low": "medium"}, False),
        ("action", {"low": "low"}, True, {"low": "low"}, True),
        ("action", None, False, None, True),
        ("open", None, True, None, True),
        ("open", {"low": "high"}, True, {"low": "high"}, False),
    ],
)
def test_an_effort_is_capped_or_warned_of(tmp_path, profile, users_own, can_map, renamed, warns):
    (tmp_path / "renderers").mkdir()
    (tmp_path / "renderers/params.py").write_text("map_reasoning_effort" if can_map else "")
    install = Install(Path("vllm"), Path("python"), "0.35.0", tmp_path)
    setup = ReasoningSetup(
        Model(template=MARKERS_BY_EFFORT), {MAP: users_own}, was_read=True, pools=False
    )
    additions = effort_map(load_profile(profile), setup, install)
    assert additions.flags.get(MAP) == renamed
    expected = ["No budget acts at the efforts low"] if warns else []
    assert [warning.partition(",")[0] for warning in additions.warnings] == expected
