"""Building the private environment with uv.

Every step can be repeated, so running again resumes.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..core import disk
from ..core.client import WorkerClient
from ..core.engine_lock import engine_unused
from ..core.errors import Cancelled, Failure
from ..core.messages import Listener
from ..core.progress import Progress
from ..core.request import SELF_TEST
from .cards import find_cards
from .environment import Environment, State
from .hardware import (
    CUDA_13,
    PYPI,
    check_system,
    device_name,
    gigabytes_needed,
    python_for,
    torch_sources,
)
from .processes import Output, tethered

TRITON_ON_WINDOWS = "triton-windows==3.8.0.post29"  # On Linux, torch brings Triton itself.
SETUP_LOCK = "setup.lock"
SELF_TEST_SECONDS = 600  # Of silence, as when a card hangs.
ONLINE_REMEDY = "Allow online access in Preferences > System > Network (headless: --online-mode)."
# The error numbers of a full disk, as they stand in uv's messages.
FULL_DISK_CODES = (39, 112) if sys.platform == "win32" else disk.FULL


class UvFailed(Failure):
    resolved = False  # Whether uv had found the packages before it failed.


@dataclass
class Installer:
    environment: Environment
    variables: Mapping[str, str]
    progress: Progress
    cancelled: threading.Event
    online: bool
    build: str = "auto"
    # The device and precision of the self-test.
    test_settings: Mapping[str, str] = field(default_factory=dict)

    def install(self, repair: bool = False) -> str:
        """Returns a sentence on the outcome."""
        sources = self._sources(repair)
        with self._exclusive():
            return self._build(sources, repair)

    def update(self) -> None:
        """For a job that needs the engine.

        If another Blender is at it already, that one's work will do.
        """
        with self._exclusive(wait=True):
            if self.environment.state() is not State.READY:
                self._build(self._sources(repair=False), repair=False)

    def remove(self) -> None:
        if self.environment.root.exists():
            with self.alone():
                self._delete()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """While nobody else sets the engine up or runs on it."""
        with self._exclusive(), engine_unused(self.environment.root.parent):
            yield

    def test_download(self) -> str:
        """Returns the device that the published model uses, in words."""
        findings = self._self_test("published", self.environment.python)
        record = self.environment.record()
        if record and not self.environment.is_external:
            disk.write_whole(self.environment.marker, json.dumps(record | findings))
        return device_name(findings)

    def install_command(self, source: str) -> list[str | Path]:
        bundle = self.environment.bundle
        command: list[str | Path] = ["pip", "install", "--python", self.environment.own_python]
        command += ["--only-binary", ":all:", "--reinstall-package", "stablematerials"]
        # Relative, because uv splits this option's value at spaces.
        command += ["--directory", bundle.folder, "--constraint", "pins.txt"]
        command += ["--constraint", bundle.torch_pins(source)]
        if bundle.facts.get("offline"):
            command += ["--offline", "--no-index", "--find-links", "wheels"]
        elif source != PYPI:
            command += ["--torch-backend", source]
            if source == CUDA_13:
                command.append(TRITON_ON_WINDOWS)
        return [*command, f"./{bundle.facts['wheel']}"]

    @property
    def log(self) -> Path:
        return self.environment.root.with_name("setup.log")

    @property
    def _uv_path(self) -> Path:
        return self.environment.root / self.environment.bundle.facts["uv"]

    def _sources(self, repair: bool) -> list[str]:
        """Where to take torch from, best first."""
        offline_bundle = self.environment.bundle.facts.get("offline")
        previous = self.environment.record()
        if not (self.online or offline_bundle or (previous and not repair)):
            problem = "Set-up needs to download PyTorch, and Blender's online access is off."
            raise Failure(problem, ONLINE_REMEDY)
        self.progress("Checking this machine", 0)
        check_system(self.environment.root.parent)
        if offline_bundle:
            theirs = offline_bundle["python"]
            ours = f"{sys.version_info.major}.{sys.version_info.minor}"
            if theirs != ours:
                problem = f"This offline bundle is for Python {theirs}, and Blender has {ours}."
                raise Failure(problem, f"Install the bundle for Python {ours}.")
            return [offline_bundle["torch"]]
        if not self.online:
            return [previous["torch"]]
        return torch_sources(sys.platform, find_cards(self.variables), self.build)

    def _build(self, sources: list[str], repair: bool) -> str:
        environment = self.environment
        previous = self.environment.record()
        if repair or previous.get("torch") != sources[0]:
            self._check_space(sources[0])
        with engine_unused(environment.root.parent):
            if repair:
                self._delete()
            self._unpack_uv()
            # Whatever happens from here on, the record must not say that the old version is whole.
            if environment.marker.exists():
                unfinished = {**previous, "bundle": None, "fault": None}
                disk.write_whole(environment.marker, json.dumps(unfinished))
            source = self._install_packages(sources, previous)
        self.progress("Writing to disk", 0.9)
        for folder in (environment.venv, environment.root / "python"):
            disk.flush_tree(folder)  # Or a power cut could leave the record beside empty files.
        record = {
            "bundle": environment.bundle.facts["digest"],
            "torch": source,
            "python": python_for(source),
            **self._self_test("starter", environment.own_python),
        }
        disk.write_whole(environment.marker, json.dumps(record))
        outcome = f"Set-up is complete, and uses the {device_name(record)}."
        if source != sources[0]:
            outcome += " PyTorch's own index failed, so this is its general build."
        return outcome

    def _self_test(self, model: str, python: Path) -> dict[str, str]:
        """Make a small material. Returns the `device` that did, and any `fault` of the card's."""
        self.progress("Testing", 0.95)
        worker = WorkerClient(self.variables, self.log)
        worker.patience_seconds = SELF_TEST_SECONDS
        worker.device = "unknown"  # A driver may crash the engine before it names one.

        def make(device: str) -> None:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as out:
                job = {"command": "generate", "request": SELF_TEST, "model": model, "out": out}
                message = {**job, **self.test_settings, "device": device}
                try:
                    worker.run(python, message, Listener(), self.cancelled)
                finally:
                    worker.stop()

        chosen = self.environment.device(self.test_settings.get("device", "auto"))
        try:
            make(chosen)
        except Failure as failure:
            if "cpu" in (chosen, worker.device) or python != self.environment.own_python:
                raise
            self.progress("Testing on the CPU", 0.97)
            make("cpu")
            return {"device": "cpu", "fault": failure.problem}
        return {"device": worker.device}

    def _unpack_uv(self) -> None:
        """Blender drops the run bit when it installs a zip, and its own folder may be read-only."""
        self.environment.root.mkdir(exist_ok=True)
        self._uv_path.unlink(missing_ok=True)
        shutil.copyfile(self.environment.bundle.folder / self._uv_path.name, self._uv_path)
        self._uv_path.chmod(0o755)

    def _create_venv(self, python: str) -> None:
        self.progress("Preparing Python", 0.02)
        venv: list[str | Path] = ["venv", self.environment.venv, "--no-project"]
        venv += ["--relocatable", "--python"]  # Its commands then start after a move too.
        disk.remove_whole(self.environment.venv)
        if not self.environment.bundle.facts["offline"]:
            # A Python of its own outlives Blender's, but Blender's will do.
            with suppress(UvFailed):
                self._uv(["python", "install", python, "--no-bin", "--no-registry"])
                self._uv([*venv, python, "--managed-python"])
                return
        self._uv([*venv, sys.executable])

    def _install_packages(self, sources: list[str], previous: Mapping[str, str]) -> str:
        source, *fallbacks = sources
        python = python_for(source)
        # uv takes a package for installed even if it was killed halfway through, or is another
        # build of the same version. Its cache makes starting over cheap.
        is_same = (previous.get("torch"), previous.get("python")) == (source, python)
        if not (is_same and previous.get("bundle") and self.environment.has_python()):
            self._create_venv(python)
        self.progress("Finding packages", 0.05)
        try:
            self._uv(self.install_command(source))
        except UvFailed as failure:
            # A download that broke off is resumed, not swapped for a larger one.
            if failure.resolved or not fallbacks:
                raise
            if previous.get("torch") != fallbacks[0]:
                self._check_space(fallbacks[0])
            return self._install_packages(fallbacks, {})
        return source

    def _uv(self, arguments: list[str | Path]) -> None:
        options = {"cwd": self.environment.root, "stderr": subprocess.STDOUT}
        meter = DownloadMeter()
        said = []
        with (
            self.log.open("ab", buffering=0) as log,
            tethered([self._uv_path, *arguments], self._uv_variables(), **options) as process,
        ):
            for line in Output(process).lines(self.cancelled):
                log.write(line)
                said.append(line.decode(errors="replace").strip())
                if arguments[0] == "pip" and meter.read(said[-1]):
                    self.progress(str(meter), 0.05 + 0.85 * meter.fraction)
        if process.returncode:
            raise self._uv_failure(said)

    def _uv_variables(self) -> dict[str, str]:
        root = self.environment.root
        variables = {"UV_SYSTEM_CERTS": "1", **self.variables, "NO_COLOR": "1"}
        if index := variables.get("PIP_INDEX_URL"):
            variables.setdefault("UV_INDEX_URL", index)
        # Beside the environment, which then hard-links its files instead of holding a second copy.
        variables["UV_CACHE_DIR"] = str(root / "cache")
        variables["UV_PYTHON_INSTALL_DIR"] = str(root / "python")
        if not self.online:
            variables["UV_OFFLINE"] = "1"
        return variables

    def _uv_failure(self, said: list[str]) -> Failure:
        if any(f"(os error {code})" in line for line in said for code in FULL_DISK_CODES):
            problem = f"Set-up filled the disk that {self.environment.root.parent} is on."
            return Failure(problem, f"Free some space and run set-up again, or {disk.MOVE_DATA}.")
        reasons = [line for line in said if line and not line.startswith("hint")]
        reason = reasons[-1] if reasons else "no message"
        remedy = ONLINE_REMEDY
        if self.online:
            remedy = "Check the connection and run set-up again: it resumes."
        failure = UvFailed(f"Set-up failed ({reason[:200]}).", f"{remedy} Details: {self.log}")
        failure.resolved = any(line.startswith("Resolved") for line in said)
        return failure

    def _check_space(self, source: str) -> None:
        root = self.environment.root
        fetched = sum(file.stat().st_size for file in (root / "cache").rglob("*") if file.is_file())
        needed = gigabytes_needed(sys.platform, source)
        free = shutil.disk_usage(root.parent).free
        if free + fetched < needed * 1e9:
            available = f"{root.parent} has {free / 1e9:.1f} GB free"
            problem = f"Set-up needs about {needed} GB, and {available}."
            raise Failure(problem, f"Free some space, or {disk.MOVE_DATA}.")

    def _delete(self) -> None:
        self.progress("Removing the engine", 0)
        try:
            disk.remove_whole(self.environment.root)
        except OSError as error:
            problem = f"The engine could not be removed ({error})."
            raise Failure(problem, "Close other Blenders, and try again.") from error

    @contextmanager
    def _exclusive(self, wait: bool = False) -> Iterator[None]:
        """A lock that the system releases if Blender is killed."""
        folder = self.environment.root.parent

        def while_taken() -> None:
            if not wait:
                problem = "Another Blender is setting up StableMaterials."
                raise Failure(problem, "Wait for it to finish.")
            self.progress("Waiting for another Blender", 0)
            if self.cancelled.is_set():
                raise Cancelled

        try:
            with disk.locked(folder / SETUP_LOCK, while_taken):
                yield
        except OSError as error:
            raise disk.failure(f"Set-up could not write to {folder}", error) from error


class DownloadMeter:
    """Progress from the lines that uv prints for large files.

    It is only for display: uv's exit status decides.
    """

    def __init__(self) -> None:
        self.sizes: dict[str, float] = {}
        self.done = 0.0

    def read(self, line: str) -> bool:
        if started := re.fullmatch(r"Downloading (\S+).*\(([\d.]+)([KMG])iB\)", line):
            self.sizes[started[1]] = float(started[2]) * 1024 ** (1 + "KMG".index(started[3]))
        elif finished := re.match(r"Downloaded (\S+)", line):
            self.done += self.sizes.get(finished[1], 0)
        else:
            return False
        return bool(self.sizes)

    @property
    def fraction(self) -> float:
        return min(1, self.done / sum(self.sizes.values()))

    def __str__(self) -> str:
        return f"Fetching {self.done / 1e9:.1f} of {sum(self.sizes.values()) / 1e9:.1f} GB"
