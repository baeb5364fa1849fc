"""What the operators share."""

from typing import Any

import bpy

from .. import session
from ..jobs import Job, Lane
from ..protocol import Failure


class Action:
    """Mixin for an operator whose `act` may raise `Failure`. Blender turns the report into a script's RuntimeError."""

    report: Any

    def act(self, context: Any) -> None:
        raise NotImplementedError

    def execute(self, context: Any) -> set[str]:
        try:
            self.act(context)
        except Failure as failure:
            session.current().say(str(failure), failed=True)  # The report vanishes as soon as the pointer moves.
            self.report({"ERROR"}, str(failure))
            return {"CANCELLED"}
        return {"FINISHED"}


def start(lane: Lane, job: Job) -> None:
    """Queue a job. Headless, where timers never fire, run it here and now."""
    if bpy.app.background:
        job.run_here()
    else:
        session.current().submit(lane, job)


def push_undo(message: str) -> None:
    """For changes made from the timer, which Blender does not record by itself."""
    if not bpy.app.background:
        with bpy.context.temp_override(window=bpy.context.window or bpy.context.window_manager.windows[0]):
            bpy.ops.ed.undo_push(message=message)
