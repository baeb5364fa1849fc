"""The jobs that set up, repair and remove the engine, and that fetch the published model."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import bpy

from ..core import home
from ..core.client import WorkerClient, engine_command
from ..core.errors import BadInput, Cancelled, Failure
from ..core.messages import Listener
from ..core.text import say
from ..engine.environment import State
from ..engine.installer import ONLINE_REMEDY, Installer, UvFailed
from ..engine.moving import destination, move_data
from ..engine.processes import Output, tethered
from ..preferences import preferences
from . import session
from .lanes import Job

DOWNLOAD_TITLE = "Getting the published model"
SETUP_COMMAND = "`blender --online-mode --command stablematerials setup`"
PUBLISHED_SIZE = "5.5 GB"
PUBLISHED_LICENCE = "OpenRAIL"
PUBLISHED_PAGE = f"https://huggingface.co/{home.PUBLISHED_REPOSITORY}"


def is_engine_usable() -> bool:
    current = session.current()
    if any(job.title != DOWNLOAD_TITLE for job in current.setup.jobs):
        return False
    return current.environment.state() in (State.READY, State.STALE)


def installer_for(online: bool, build: str | None = None) -> Callable[[Job], Installer]:
    """Reads Blender's settings now, since the job's thread may not."""
    current = session.current()
    chosen = preferences()
    build = build or chosen.torch_build
    test_settings = {"device": chosen.device, "precision": chosen.precision}

    def installer(job: Job) -> Installer:
        return Installer(
            environment=current.environment,
            variables=current.variables,
            progress=job.progress,
            cancelled=job.cancelled,
            online=online,
            build=build,
            test_settings=test_settings,
        )

    return installer


def install_job(repair: bool = False, build: str | None = None) -> Job:
    installer = installer_for(bpy.app.online_access, build)
    stop_worker = _worker_stopper()

    def work(job: Job) -> None:
        stop_worker()
        job.outcome = installer(job).install(repair)

    return Job("Repairing" if repair else "Setting up", work)


def remove_job(models: bool = False) -> Job:
    installer = installer_for(online=False)
    stop_worker = _worker_stopper()

    def work(job: Job) -> None:
        stop_worker()
        installer(job).remove()
        folder = home.download_folder(home.PUBLISHED_REPOSITORY)
        if models and folder.exists():
            try:
                (folder / home.DOWNLOAD_RECORD).unlink(missing_ok=True)
                shutil.rmtree(folder)
            except OSError as error:
                problem = f"The model could not be removed ({error})."
                raise Failure(problem, f"Close other Blenders, and delete {folder}") from error
        job.outcome = "The engine has been removed. Your materials are untouched."

    return Job("Removing", work)


def download_job() -> Job:
    if not bpy.app.online_access:
        problem = "The model has to be downloaded, and Blender's online access is off."
        raise Failure(problem, ONLINE_REMEDY)
    current = session.current()
    installer = installer_for(online=False)
    python = engine_python()
    # A repair replaces files that the worker may have open.
    if home.default_model() == "published":
        current.making.cancel_all()
        current.worker.stop()

    def work(job: Job) -> None:
        listener = Listener(job.progress, on_offer=say)
        worker = WorkerClient(current.variables, current.worker.log)
        try:
            worker.run(python(job), {"command": "download"}, listener, job.cancelled)
        finally:
            worker.stop()
        job.outcome = (
            f"The published model is ready, and uses the {installer(job).test_download()}."
        )

    return Job(DOWNLOAD_TITLE, work)


def move_job(chosen: Path) -> Job:
    if os.environ.get("STABLEMATERIALS_HOME"):
        raise BadInput("STABLEMATERIALS_HOME sets the data folder.", "Change or unset that.")
    current = session.current()
    target = destination(chosen)
    installer = installer_for(online=False)
    stop_worker = _worker_stopper()

    def work(job: Job) -> None:
        def progress(stage: str, fraction: float) -> None:
            if job.cancelled.is_set():
                raise Cancelled
            job.progress(stage, fraction)

        stop_worker()
        # The old folder may be on a drive that has gone.
        with installer(job).alone() if home.data_folder().exists() else nullcontext():
            move_data(target, progress)
        job.hand_over(current.follow_move)
        job.outcome = f"The data folder is now {target}"
        if current.environment.state() is State.STALE:
            try:
                installer(job).update()
            except UvFailed:
                job.outcome += ". Press Update to finish its engine."

    return Job("Moving the data folder", work)


def report_job(settings: Mapping[str, Any], deliver: Callable[[str], None]) -> Job:
    """`doctor`'s report. Its other output may hold paths, and goes to the log."""
    current = session.current()
    python = engine_python()
    stop_worker = _worker_stopper(cancel=False)
    options = [f"--{name}={value}" for name, value in settings.items() if value]

    def work(job: Job) -> None:
        stop_worker()  # A small card cannot hold the model twice.
        command = engine_command(python(job), "doctor", *options)
        job.progress("Making test materials", 0.1)
        current.worker.log.parent.mkdir(parents=True, exist_ok=True)
        with (
            current.worker.log.open("ab") as log,
            tethered(command, current.variables, stderr=log) as process,
        ):
            report = b"".join(Output(process).lines(job.cancelled)).decode(errors="replace")
        lines = report.splitlines()
        if process.returncode:
            lines.append(f"Exit code {process.returncode}. worker.log has the details.")
        job.hand_over(lambda: deliver("\n".join(lines)))
        job.outcome = "The report is on the clipboard."

    return Job("Checking this machine", work)


def engine_python() -> Callable[[Job], Path]:
    """How a job gets a working interpreter.

    After an upgrade it is brought up to date first, with no download.
    """
    environment = session.current().environment
    installer = installer_for(online=False)
    stop_worker = _worker_stopper(cancel=False)
    if environment.state() in (State.MISSING, State.UNFINISHED):
        remedy = f"Press Set Up in its panel, or run {SETUP_COMMAND}."
        raise Failure("StableMaterials is not set up yet.", remedy)

    def python(job: Job) -> Path:
        if environment.state() is State.STALE:
            stop_worker()
            try:
                installer(job).update()
            except UvFailed as error:
                problem = "The engine needs an update that has to be downloaded."
                remedy = f"Press Update in its panel, or run {SETUP_COMMAND}."
                raise Failure(problem, remedy) from error
        return environment.python

    return python


def _worker_stopper(cancel: bool = True) -> Callable[[], None]:
    """Windows cannot replace the files of a running program."""
    current = session.current()
    if cancel:
        current.making.cancel_all()

    def stop() -> None:
        if process := current.worker.stop():
            process.wait()

    return stop
