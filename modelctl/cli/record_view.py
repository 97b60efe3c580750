"""`explain --server`: how the responses in a server's own record ended."""

from collections import Counter

from modelctl.cli import output
from modelctl.cli.explain_view import show_record
from modelctl.cli.period import parse_time
from modelctl.errors import Exit
from modelctl.explain.summary import Summary
from modelctl.records import record
from modelctl.records.names import Ending, Flag
from modelctl.records.tally import Tally
from modelctl.servers.responses.history import read_history
from modelctl.wording import counted

# The client of a rejected request saw an error, and one that scored a prompt got all it asked for.
_AS_ENDING = {record.REJECTED: Ending.ERROR, record.SCORED: Ending.EOS}


def explain_record(
    server: str | None, since: str | None, *, all_settings: bool, as_json: bool
) -> Exit:
    history = read_history(server, parse_time(since), all_settings=all_settings)
    tally = Tally()
    tally.add(history.rows)
    endings = Counter(_AS_ENDING.get(each) or Ending(each) for each in tally.outcomes.elements())
    flags = {
        Flag.NO_ANSWER: tally.ended_while_thinking + tally.unfit_for_being_empty,
        Flag.STOP_IN_REASONING: tally.faults[Flag.STOP_IN_REASONING],
        Flag.BUDGET_REACHED: tally.ended_by_budget,
    }
    summary = Summary(keep=0, endings=endings, flags=+Counter(flags), unfit=tally.problems)
    notes = list(history.notes)
    if tally.unfit_for_being_empty:
        empty = counted(tally.unfit_for_being_empty, "response")
        why = "No response has an answer" if tally.all_empty else "A budget ended their thinking"
        notes.append(f"The answer was empty in {empty}. {why}.")
    if tally.scored:
        notes.append(f"eos includes {counted(tally.scored, 'request')} that only scored a prompt.")
    result = summary.as_json() | {
        "server": history.name,
        "abandoned": tally.outcomes[record.ABANDONED],
        "rejected": tally.rejected,
        **tally.thinking_counts,
        "notes": notes,
    }

    def render() -> None:
        show_record(history.name, summary, notes)
        if tally.with_thinking:
            output.say(
                f"{tally.ended_while_thinking:,} ended while thinking, "
                f"and a budget ended the thinking of {tally.ended_by_budget:,}."
            )

    output.report(result, render, as_json=as_json)
    return Exit.PROBLEM_FOUND if tally.problems else Exit.DONE
