"""The jobs that set up, repair and remove the engine, and that fetch the published model."""

import shutil
from collections.abc import Callable
from pathlib import Path

import bpy

from ..core import home
from ..core.client import WorkerClient
from ..core.errors import Failure
from ..core.messages import Listener
from ..engine.environment import State
from ..engine.hardware import device_name
from ..engine.installer import ONLINE_REMEDY, Installer, UvFailed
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
        listener = Listener(job.progress, on_offer=print)
        worker = WorkerClient(current.variables, current.worker.log)
        try:
            worker.run(python(job), {"command": "download"}, listener, job.cancelled)
        finally:
            worker.stop()
        device = installer(job).self_test("published", current.environment.python)
        job.outcome = f"The published model is ready, and uses the {device_name(device)}."

    return Job(DOWNLOAD_TITLE, work)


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
