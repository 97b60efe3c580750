"""Every public name of the first release is still in its module. Some modules need vLLM to be
imported, so their source is read."""

import symtable
from importlib.util import find_spec
from pathlib import Path

RELEASED = Path(__file__).with_name("released_names.txt")


def defined_in(module):
    source = Path(find_spec(module).origin).read_text()
    symbols = symtable.symtable(source, module, "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def test_no_name_is_gone():
    rows = [line.split() for line in RELEASED.read_text().splitlines()]
    gone = {module: set(names) - defined_in(module) for module, *names in rows}
    assert {module: names for module, names in gone.items() if names} == {}
