"""One for each API process: collects requests as they end, and writes them from a thread."""

import logging
import os
import queue
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl.records import in_effect, record, run_log
from modelctl.records.alarm import CutAlarm
from modelctl.records.in_effect import InEffect
from modelctl.records.tracker import Call, engine_row

if TYPE_CHECKING:
    from modelctl.plugin.recorder_thinking import ThinkingReader

FOLDER_VARIABLE = "MODELCTL_RECORD_DIR"
SETTINGS_VARIABLE = "MODELCTL_SETTINGS_ID"
MAX_WAITING_WRITES = 10_000

# Under vLLM's logger, so that its format and level apply.
logger = logging.getLogger("vllm.modelctl")


@cache
def recorder() -> "Recorder":
    return Recorder(Path(os.environ[FOLDER_VARIABLE]), os.environ[SETTINGS_VARIABLE])


class Recorder:
    def __init__(self, folder: Path, settings_id: str) -> None:
        self.folder, self.settings_id = folder, settings_id
        self.server = InEffect()
        self.thinking: ThinkingReader | None = None
        """None where the model's markers are unknown."""
        self.decode: Callable[..., str] | None = None
        """The tokenizer's. None if the server has none."""
        self.reads_outputs = False
        self._calls: dict[Call, None] = {}  # Oldest first, which is the order they tend to end in.
        self._alarm = CutAlarm()
        self._disk = Disk()

    def describe(self, server: InEffect) -> None:
        self.server = server
        self._disk.submit(partial(server.save, self.folder / in_effect.FILE_NAME))

    def open(self, call: Call) -> None:
        self._calls[call] = None

    def close(self, call: Call) -> None:
        del self._calls[call]
        rows = call.rows(self.server)
        self._write(rows)
        if call.run_log and (rows or call.is_probe):  # With none, the run must find it missing.
            self._disk.submit(partial(run_log.end, call.run_log, rows, call.refusal))

    def finished(
        self, request_id: str, reason: str, prompt_tokens: int, output_tokens: int
    ) -> None:
        if not request_id and output_tokens and self.reads_outputs:
            return  # Early releases do not say whose it is, and its call has read it already.
        row = engine_row(reason, prompt_tokens, output_tokens, self.server.context)
        if call := next((call for call in self._calls if call.owns(request_id)), None):
            call.finished.append(row)
        else:
            self._write([row])

    def _write(self, rows: list[record.Row]) -> None:
        for row in rows:
            if warning := self._alarm.warning_for(row):
                logger.warning("modelctl: %s", warning)
        if rows:
            path = self.folder / record.FILE_NAME
            self._disk.submit(partial(record.append, path, self.settings_id, rows))


class Disk:
    """A full or stalled disk costs rows of the record, and never a request."""

    def __init__(self) -> None:
        self.waiting: queue.Queue[Callable[[], None]] = queue.Queue(MAX_WAITING_WRITES)
        self._failing = False
        threading.Thread(target=self._work, name="modelctl-recorder", daemon=True).start()

    def submit(self, write: Callable[[], None]) -> None:
        try:
            self.waiting.put_nowait(write)
        except queue.Full:
            self._complain("the disk is too slow")

    def _work(self) -> None:
        while True:
            write = self.waiting.get()
            try:
                write()
                self._failing = False
            except OSError as error:
                self._complain(str(error))
            self.waiting.task_done()

    def _complain(self, reason: str) -> None:
        if not self._failing:
            logger.warning("modelctl: Endings are not being recorded: %s", reason)
        self._failing = True
