"""A model small enough for any CPU, set up to reason."""

import os
from pathlib import Path

from demo.session import Session
from modelctl.checkpoint.needs import Need

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = Path(__file__).with_name("thinking.jinja")


def thinking_smollm(session: Session) -> Path:
    """Link the model's files into a folder, beside a chat template that opens with <think>.

    SmolLM2 was not trained to reason. Prompted this way it thinks aloud, and answers once it is
    given a </think>.
    """
    model = Need(REPOSITORY, "main", os.environ)
    if not model.is_cached:
        session.show("pull", REPOSITORY)
    assert model.snapshot
    folder = session.folder / "SmolLM2-135M"
    folder.mkdir()
    for pattern in ("*.json", "*.safetensors"):
        for file in model.snapshot.glob(pattern):
            (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_bytes(TEMPLATE.read_bytes())
    return folder
