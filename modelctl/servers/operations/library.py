"""The models on this machine's disks, and the servers that use each."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from modelctl.checkpoint import BadCheckpoint
from modelctl.checkpoint.hub_cache import cache_dir
from modelctl.checkpoint.needs import Need
from modelctl.checkpoint.weights import damage, has_weights, shards
from modelctl.errors import BadInput, Busy, ModelctlError
from modelctl.servers.definition import store
from modelctl.servers.launch.downloads import from_hub, needs_of
from modelctl.servers.live.instance import Instance
from modelctl.supervisors.processes import running_names
from modelctl.wording import did_you_mean

_PREFIX = "models--"


@dataclass
class StoredModel:
    """A repository in a Hub cache, or a folder that a server names."""

    model: str
    path: Path
    in_cache: bool
    servers: set[str] = field(default_factory=set)

    @property
    def bytes(self) -> int:
        """Count each file once, however many links lead to it."""
        stats = (path.stat() for path in self.path.rglob("*") if path.is_file())
        return sum({(stat.st_dev, stat.st_ino): stat.st_size for stat in stats}.values())

    @property
    def folder(self) -> Path:
        """Find its files: in a cache, the snapshot of main, or else the newest."""
        if not self.in_cache:
            return self.path
        with suppress(OSError):
            return self.path / "snapshots" / (self.path / "refs/main").read_text().strip()
        snapshots = self.path.glob("snapshots/*")
        return max(snapshots, key=lambda path: path.lstat().st_mtime, default=self.path)

    @property
    def is_whole(self) -> bool:
        try:
            return has_weights(self.folder) and not any(
                map(damage, shards(self.folder, "auto") or [])
            )
        except BadCheckpoint:
            return False


def stored_models() -> tuple[list[StoredModel], list[ModelctlError]]:
    """List the models, and the error of each server whose file cannot be read."""
    uses, errors = _uses()
    caches = {cache_dir(os.environ)}
    caches.update(path.parent for _, need in uses if from_hub(need) for path in need.caches)
    found = {
        path.resolve(): StoredModel(path.name.removeprefix(_PREFIX).replace("--", "/"), path, True)
        for cache in sorted(caches)
        for path in cache.glob(f"{_PREFIX}*")
        if path.is_dir()
    }
    for name, need in uses:
        if need.model.startswith("/") and need.load_format and Path(need.model).is_dir():
            folder = Path(need.model).resolve()
            if not any(parent in found and found[parent].in_cache for parent in folder.parents):
                found.setdefault(folder, StoredModel(need.model, Path(need.model), False))
        for path in _places(need):
            owners = (each for each in (path, *path.parents) if each in found)
            if owner := next(
                (each for each in owners if each == path or found[each].in_cache), None
            ):
                found[owner].servers.add(name)
    return sorted(found.values(), key=lambda each: (not each.in_cache, each.model.lower())), errors


def deletable(model: str) -> list[StoredModel]:
    """Find a model's copies in the caches, or raise if it must stay."""
    models, errors = stored_models()
    copies = [each for each in models if model.rstrip("/") in (each.model, str(each.path))]
    if any(not each.in_cache or each.path.is_symlink() for each in copies) or (
        not copies and os.path.exists(model)  # noqa: PTH110 (never raises)
    ):
        message = f"{model} is your own folder, and modelctl deletes only from the Hub's cache."
        raise BadInput(message, code="own-folder")
    if not copies:
        hint = did_you_mean(model, [each.model for each in models]) or "List them: modelctl models"
        raise BadInput(f"{model} is not on the disk.", hint, code="unknown-model")
    if users := sorted({name for each in copies for name in each.servers}):
        raise Busy(
            f"{model} is used by {', '.join(users)}.",
            f"Give that server another model, or stop it and run: modelctl remove {users[0]}",
            code="in-use",
        )
    if errors:
        message = f"A server that cannot be read may use {model}. {errors[0].message}"
        raise BadInput(message, errors[0].hint, code=errors[0].code)
    return copies


def delete(copy: StoredModel) -> None:
    """Delete a repository through the library, which knows the blobs that repositories share."""
    from huggingface_hub import DeleteCacheStrategy

    none: frozenset[Path] = frozenset()
    DeleteCacheStrategy(
        expected_freed_size=0,
        blobs=none,
        refs=none,
        snapshots=none,
        repos=frozenset([copy.path]),
        cache_dir=copy.path.parent,
    ).execute()
    if copy.path.exists():
        raise ModelctlError(f"Not all of {copy.path} could be deleted.", "Check who owns it.")


def _uses() -> tuple[list[tuple[str, Need]], list[ModelctlError]]:
    """Pair each server with what its file names, and with what it runs, which may differ."""
    uses, errors = [], []
    for name in sorted({*store.names(), *running_names()}):
        try:
            if instance := Instance.of(name):
                launch = instance.launch
                uses += [(name, need) for need in needs_of(launch.server, launch.shell_env)]
            if name in store.names():
                uses += [(name, need) for need in needs_of(store.load(name), os.environ)]
        except ModelctlError as error:
            errors.append(error)
    return uses, errors


def _places(need: Need) -> Iterator[Path]:
    """Yield where a need's files really are. A folder's may be links into a cache."""
    if from_hub(need):
        yield from (path.resolve() for path in need.caches)
    elif need.model.startswith("/"):
        folder = Path(need.model)
        yield folder.resolve()
        for link in filter(Path.is_symlink, folder.glob("*")):
            target = folder / link.readlink()
            yield from (target.parent.resolve(), target.resolve())
