"""The YAML file that a runtime's `--config` names."""

from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.files import read_settings


def read_config(path: Path) -> dict[str, Any]:
    import yaml

    text = read_settings(path)
    try:
        # A few lines of aliases can stand for gigabytes.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise BadInput(f"{path} uses a YAML alias (*name).", "Write the value out in full.")
        table = yaml.safe_load(text) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path} is not valid YAML: {error.problem} on line {line}.") from None
    except (yaml.YAMLError, RecursionError):
        raise BadInput(f"{path} holds control characters, or is nested too deeply.") from None
    if not isinstance(table, dict):
        raise BadInput(f"{path} must map flag names to values, one `flag: value` on each line.")
    return table
