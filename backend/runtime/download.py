"""Fetching a model's configs and weights from the Hugging Face hub, checked against its hashes."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)
from huggingface_hub.hf_api import ModelInfo, RepoSibling

from ..core import disk, home
from ..core.errors import BadInput, Failure
from ..core.progress import Progress
from ..core.text import one_line, quote
from .layout import CONFIG, PARTS, PROCESSOR, REFINERS, SAMPLING, SCHEDULER, UNETS, weights_file
from .transfer import (
    NotTheHub,
    Token,
    despite_a_stale_token,
    fetch,
    is_refused_by_cdn,
    open_session,
    ticking,
)

OPTIONAL = (SAMPLING, "LICENSE", "LICENSE.md")
PARTIAL = ".partial"
RESUME = "Check the connection and download again: it continues where it stopped."


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    digest: str
    large: bool

    @classmethod
    def of(cls, file: RepoSibling) -> "RemoteFile":
        digest = file.lfs.sha256 if file.lfs else file.blob_id or ""
        return cls(file.rfilename, file.size or 0, digest, bool(file.lfs))

    def matches(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        # The hub reports SHA-256 for large files, and git's object id for the others.
        digest = hashlib.sha256()
        if not self.large:
            digest = hashlib.sha1(b"blob %d\0" % self.size, usedforsecurity=False)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest() == self.digest

    def partial(self, folder: Path) -> Path:
        """Named by content too, so that bytes of one revision never continue those of another."""
        key = hashlib.sha256(self.digest.encode()).hexdigest()[:16]
        return folder / PARTIAL / f"{self.name.replace('/', '-')}.{key}"


@dataclass(frozen=True)
class Offer:
    """What a download would fetch, for the user to see first."""

    repository: str
    revision: str
    licence: str
    files: list[RemoteFile]

    def __str__(self) -> str:
        size = sum(file.size for file in self.files)
        page = f"https://huggingface.co/{self.repository}"
        return f"{self.repository}: {size / 1e9:.2f} GB, licence {self.licence} (terms at {page})."


def offer(
    model: str = "published", ddim: bool = False, progress: Progress = lambda stage, fraction: None
) -> Offer:
    repository = home.hub_repository(model)
    if repository is None:
        remedy = "Give published, or a hub id such as owner/name."
        raise BadInput(f"{quote(model)} is not a model on the hub.", remedy)
    with _hub_errors(repository):
        info = ticking(lambda: _listing(repository), lambda: progress("Asking the hub", 0))
    listed = {file.rfilename: file for file in info.siblings or []}
    ddim = ddim or (home.download_folder(repository) / weights_file(UNETS["ddim"])).exists()
    parts = [part for part in PARTS if ddim or part not in (UNETS["ddim"], REFINERS["ddim"])]
    absent = [part for part in REFINERS.values() if weights_file(part) not in listed]
    parts = [part for part in parts if part not in absent]
    configs = [f"{part}/{CONFIG}" for part in parts]
    needed = [SCHEDULER, PROCESSOR, *configs, *map(weights_file, parts)]
    if missing := [name for name in needed if name not in listed]:
        remedy = "Choose a model in the StableMaterials layout."
        raise BadInput(f"{repository} has no {missing[0]}.", remedy)
    licence = one_line(str((info.card_data and info.card_data.get("license")) or "not stated"))
    files = [RemoteFile.of(listed[name]) for name in (*OPTIONAL, *needed) if name in listed]
    return Offer(repository, info.sha or "main", licence, files)


def _listing(repository: str) -> ModelInfo:
    def ask(token: Token) -> ModelInfo:
        timeout = constants.DEFAULT_REQUEST_TIMEOUT
        return HfApi(token=token).model_info(repository, files_metadata=True, timeout=timeout)

    try:
        open_session()
        return despite_a_stale_token(ask)
    except HFValidationError as error:
        raise BadInput(f"{repository} cannot be a model on the hub.", "Check the name.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise NotTheHub from error


def download(offer: Offer, progress: Progress) -> Path:
    """Fetch what is missing or damaged.

    The model in use stays as it is until every new file has passed its check.
    """
    folder = home.download_folder(offer.repository)

    def refuse() -> None:
        problem = f"{offer.repository} is already being downloaded."
        raise Failure(problem, "Wait for that download to end.")

    with _hub_errors(offer.repository):
        (folder / PARTIAL).mkdir(parents=True, exist_ok=True)
        with disk.locked(folder / ".lock", refuse):
            progress("Checking", 0)
            wanted = ticking(
                lambda: [file for file in offer.files if not file.matches(folder / file.name)],
                lambda: progress("Checking", 0),
            )
            total = sum(file.size for file in wanted)
            _check_space(folder, total - sum(_size(file.partial(folder)) for file in wanted))
            done = 0

            def report(stage: str, size: int) -> None:
                progress(stage, (done + size) / max(1, total))

            for file in wanted:
                _fetch(offer, file, folder, report)
                done += file.size
            _install(offer, wanted, folder)
    return folder


def _install(offer: Offer, fetched: list[RemoteFile], folder: Path) -> None:
    """The record says that the folder is whole, so it is set aside while revisions are mixed."""
    path = folder / home.DOWNLOAD_RECORD
    new = folder / PARTIAL / "new.json"
    old = folder / PARTIAL / "old.json"
    facts = {"repository": offer.repository, "revision": offer.revision, "licence": offer.licence}
    new.write_text(json.dumps(facts, indent=2))
    disk.flush_tree(folder / PARTIAL)
    if set_aside := bool(fetched) and path.exists() and path.read_bytes() != new.read_bytes():
        path.replace(old)
        disk.flush(folder)
    for file in fetched:
        (folder / file.name).parent.mkdir(exist_ok=True)
        try:
            file.partial(folder).replace(folder / file.name)
        except PermissionError as error:  # Windows cannot replace a file that is mapped.
            if set_aside and file is fetched[0]:
                old.replace(path)
            remedy = "Close what uses the model, and download again."
            raise Failure("The model's files are in use.", remedy) from error
    disk.flush_tree(folder)
    new.replace(path)
    disk.flush(folder)
    old.unlink(missing_ok=True)
    finished = {file.partial(folder).stem for file in offer.files}
    for leftover in (folder / PARTIAL).iterdir():
        if leftover.stem in finished:
            leftover.unlink()


def _fetch(
    offer: Offer, file: RemoteFile, folder: Path, progress: Callable[[str, int], None]
) -> None:
    path = file.partial(folder)
    url = hf_hub_url(offer.repository, file.name, revision=offer.revision)
    if _size(path) > file.size:
        path.unlink()
    with path.open("ab") as output:
        fetch(url, output, file.size, progress)
    if not file.matches(path):
        path.unlink()
        raise Failure(f"{file.name} arrived damaged, and was discarded.", "Download again.")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _check_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        wanted = f"The download needs {needed / 1e9:.1f} GB more"
        problem = f"{wanted}, and {folder} has {free / 1e9:.1f} GB free."
        raise Failure(problem, f"Free some space, or {disk.MOVE_DATA}.")


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except (RepositoryNotFoundError, GatedRepoError) as error:
        token = "set HF_TOKEN to a token that may read it"
        remedy = f"Check the name. For a private or gated model, {token}."
        raise BadInput(f"The hub has no model {repository} that you may read.", remedy) from error
    except HfHubHTTPError as error:
        status = error.response.status_code
        remedy = "Wait a few minutes and download again."
        if status in (401, 403) and not is_refused_by_cdn(error.response):
            remedy = "Check or unset HF_TOKEN."
        raise Failure(f"The hub answered with error {status}.", remedy) from error
    except OfflineModeIsEnabled as error:
        remedy = "Unset it and download again."
        raise Failure("The hub is switched off by HF_HUB_OFFLINE.", remedy) from error
    except httpx2.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise Failure(f"The connection to the hub failed ({cause}).", RESUME) from error
    except OSError as error:
        problem = f"The download could not be written to {home.models_folder()}"
        raise disk.failure(problem, error) from error
