"""The child process that reads a template: JSON in, JSON out."""

import json
import resource
import sys
from dataclasses import asdict, replace

from modelctl.budget.template import MAX_CPU_SECONDS, MAX_MEMORY_BYTES, TemplateFacts
from modelctl.budget.template.conversations import Template
from modelctl.budget.template.probes import read, read_tool_use

_LONGEST_MESSAGE = 200


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    tools = None
    try:
        template = Template(*json.load(sys.stdin))
        tools = read_tool_use(template)
        reading = read(template)
    except MemoryError:
        reading = TemplateFacts(error=f"needs more than {MAX_MEMORY_BYTES // 2**30} GiB to render")
    except Exception as error:
        line = f" on line {error.lineno}" if hasattr(error, "lineno") else ""
        message = " ".join(str(error).split())[:_LONGEST_MESSAGE]
        reading = TemplateFacts(error=f"raises {type(error).__name__}{line} ({message})")
    json.dump(asdict(replace(reading, tools=tools)), sys.stdout)


if __name__ == "__main__":
    main()
