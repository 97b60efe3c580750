"""A model small enough for any CPU, set up to reason."""

from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = Path(__file__).with_name("thinking.jinja")


def thinking_smollm(parent: Path) -> Path:
    """Link the model's files into a folder, beside a chat template that opens with <think>.

    SmolLM2 was not trained to reason. Prompted this way it thinks aloud, and answers once it is
    given a </think>.
    """
    files = ["config.json", "generation_config.json", "model.safetensors", "*token*.json"]
    with disable_progress_bars():  # They stay on the screen, among what is printed next.
        snapshot = Path(snapshot_download(REPOSITORY, allow_patterns=files))
    folder = parent / "SmolLM2-135M"
    folder.mkdir()
    for pattern in files:
        for file in snapshot.glob(pattern):
            (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_bytes(TEMPLATE.read_bytes())
    return folder
