"""What the add-on keeps while Blender runs, and the timer that moves its jobs along."""

import os
from pathlib import Path

import bpy

from ..core import home
from ..core.client import WorkerClient
from ..engine.environment import Bundle, Environment
from ..engine.processes import scrubbed
from ..preferences import BUNDLE
from ..scene.origins import drop_packed_references
from .history import History
from .lanes import Job, Lane

TICK_SECONDS = 0.05
# While one of these runs, changing the scene or the undo stack would corrupt the user's action.
GESTURES = (
    "TRANSFORM_OT",
    "SCULPT_OT",
    "PAINT_OT",
    "MESH_OT",
    "GPENCIL_OT",
    "GREASE_PENCIL_OT",
    "UV_OT",
)


def _blenders_folder() -> Path | None:
    """None where a Linux distribution spreads Blender out."""
    resources = Path(bpy.utils.resource_path("LOCAL"))
    return resources.parent if resources.is_absolute() and resources.is_dir() else None


class Session:
    def __init__(self) -> None:
        self.variables = scrubbed(os.environ, _blenders_folder())
        self.bundle = Bundle(BUNDLE)
        self.worker = WorkerClient(self.variables, home.data_folder() / "worker.log")
        # Two lanes, so that the starter keeps working during a long download.
        self.making = Lane()
        self.setup = Lane()
        self.candidates: list[Path] = []
        self.history = History()
        self.message = ""
        self.failed = False

    @property
    def environment(self) -> Environment:
        """Found anew each time, since any Blender may move the data folder."""
        return Environment(home.data_folder() / "engine", self.bundle)

    def follow_move(self) -> None:
        self.worker.log = home.data_folder() / "worker.log"
        self.candidates = []
        self.history = History()
        self.history.load(home.materials_folder())

    @property
    def jobs(self) -> list[Job]:
        return [*self.setup.jobs, *self.making.jobs]

    def submit(self, lane: Lane, job: Job) -> None:
        lane.jobs.append(job)
        self.say("")
        if not bpy.app.timers.is_registered(tick):
            bpy.app.timers.register(tick, persistent=True)

    def say(self, message: str, failed: bool = False) -> None:
        self.message = message
        self.failed = failed

    def close(self) -> None:
        self.making.cancel_all()
        self.setup.cancel_all()
        self.worker.stop()
        for job in self.jobs:  # Long enough for a job to end its child process.
            if job.thread:
                job.thread.join(1)


_current: Session | None = None


def current() -> Session:
    if _current is None:
        raise RuntimeError(
            "The StableMaterials add-on is not enabled. Enable it in Preferences > Add-ons."
        )
    return _current


def tick() -> float | None:
    session = current()
    may_deliver = not _is_user_busy()
    for lane in (session.setup, session.making):
        ended = lane.advance(may_deliver)
        if ended and ended.failure:
            session.say(str(ended.failure), failed=True)
        elif ended and ended.outcome:
            session.say(ended.outcome)
    _redraw_panels()
    if may_deliver and any(job.delivery for job in session.jobs):
        return 0
    return TICK_SECONDS if session.jobs else None


def _is_user_busy() -> bool:
    for window in bpy.context.window_manager.windows:
        if any(operator.bl_idname.startswith(GESTURES) for operator in window.modal_operators):
            return True
    return bpy.app.is_job_running("RENDER")


def _redraw_panels() -> None:
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            if area.type == "PREFERENCES":
                area.tag_redraw()
            elif area.type in ("VIEW_3D", "NODE_EDITOR"):
                for region in area.regions:
                    if region.type == "UI":
                        region.tag_redraw()


@bpy.app.handlers.persistent
def _render_started(*_: object) -> None:
    current().worker.set_rendering(True)


@bpy.app.handlers.persistent
def _render_ended(*_: object) -> None:
    current().worker.set_rendering(False)


HANDLERS = {
    "render_init": _render_started,
    "render_complete": _render_ended,
    "render_cancel": _render_ended,
    "save_pre": drop_packed_references,
}


def register() -> None:
    global _current
    _current = Session()
    if not bpy.app.background:
        _current.history.load(home.materials_folder())
    for event, handler in HANDLERS.items():
        getattr(bpy.app.handlers, event).append(handler)


def unregister() -> None:
    global _current
    for event, handler in HANDLERS.items():
        getattr(bpy.app.handlers, event).remove(handler)
    if bpy.app.timers.is_registered(tick):  # Blender hangs or crashes at exit if one is left.
        bpy.app.timers.unregister(tick)
    current().close()
    _current = None
