from modelctl.cli import output
from modelctl.cli.lengths_view import show_sizing
from modelctl.cli.options import Json, Name
from modelctl.cli.period import AllSettings, Since, parse_time
from modelctl.servers.responses.history import read_history
from modelctl.servers.responses.sizing import size_context


def command(
    name: Name = None, since: Since = None, all_settings: AllSettings = False, as_json: Json = False
) -> None:
    """Show prompt, thinking, output and total lengths, and recommend a --max-model-len.

    Reads the server's own record, under its current settings.
    A response that was cut, or a thought that a budget ended, counts only as a lower bound.
    """
    sizing = size_context(read_history(name, parse_time(since), all_settings=all_settings))
    output.report(sizing.as_json(), lambda: show_sizing(sizing), as_json=as_json)
