"""What the operators share."""

from typing import Any

import bpy

from ..core.errors import Failure
from ..jobs import session
from ..jobs.lanes import Job, Lane


class Action:
    """Mixin for an operator whose `act` may raise `Failure`.

    Blender turns the report into a script's RuntimeError.
    """

    report: Any

    def act(self, context: Any) -> None:
        raise NotImplementedError

    def execute(self, context: Any) -> set[str]:
        try:
            self.act(context)
        except Failure as failure:
            # The report vanishes as soon as the pointer moves.
            session.current().say(str(failure), failed=True)
            self.report({"ERROR"}, str(failure))
            return {"CANCELLED"}
        return {"FINISHED"}


def start(lane: Lane, job: Job) -> None:
    """Queue a job. Headless, where timers never fire, run it here and now."""
    if bpy.app.background:
        job.run_here()
    else:
        session.current().submit(lane, job)


class Arrived(bpy.types.Operator):
    """A generated material was applied"""

    bl_idname = "stablematerials.arrived"
    bl_label = "Generate Material"
    bl_options = {"REGISTER", "UNDO", "INTERNAL"}

    def execute(self, context: Any) -> set[str]:
        return {"FINISHED"}


def push_undo() -> None:
    """For changes made from the timer.

    After a bare undo step, adjusting the previous operator would discard them.
    """
    if not bpy.app.background:
        with bpy.context.temp_override(
            window=bpy.context.window or bpy.context.window_manager.windows[0]
        ):
            bpy.ops.stablematerials.arrived("EXEC_DEFAULT", True)
