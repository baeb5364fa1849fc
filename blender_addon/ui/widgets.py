"""Pieces that several panels draw."""

import textwrap
from pathlib import Path
from typing import Any

import bpy

from ..core import home
from ..engine.environment import State
from ..jobs import maintenance, session
from ..scene.materials import FOLDER_NAME
from . import thumbnails

SET_UP = {
    State.MISSING: (
        "Set Up",
        "StableMaterials runs on your own machine. Set-up fetches its engine once, about 3 GB.",
    ),
    State.UNFINISHED: ("Resume Set-Up", "Set-up has not finished. It continues where it stopped."),
    State.STALE: ("Update", "The engine needs an update, since the add-on or Blender has changed."),
}


def width_in_units(context: Any) -> float:
    """The region's usable width, in rows of Blender's interface."""
    return context.region.width / (20 * context.preferences.system.ui_scale) - 3


def paragraph(layout: Any, context: Any, text: str, icon: str = "NONE") -> None:
    """Blender's labels do not wrap."""
    column = layout.column(align=True)
    column.scale_y = 0.8
    characters = max(12, int((width_in_units(context) - (icon != "NONE")) * 3.2))
    for index, line in enumerate(textwrap.wrap(text, characters)):
        column.label(
            text=line, translate=False, icon="BLANK1" if index and icon != "NONE" else icon
        )


def set_up(layout: Any, context: Any, state: State) -> None:
    button, text = SET_UP[state]
    paragraph(layout, context, text)
    allowed = (
        bpy.app.online_access
        or state is State.STALE
        or session.current().environment.bundle.facts.get("offline")
    )
    if not allowed:
        _online_switch(layout, context)
    row = layout.row()
    row.scale_y = 1.5
    row.enabled = bool(allowed)
    row.operator("stablematerials.setup", text=button, icon="IMPORT")


def model_offer(layout: Any, context: Any) -> None:
    size = maintenance.PUBLISHED_SIZE
    licence = maintenance.PUBLISHED_LICENCE
    paragraph(
        layout, context, f"For full quality, get the published model: {size}, {licence} licence."
    )
    if not bpy.app.online_access:
        _online_switch(layout, context)
    row = layout.row(align=True)
    button = row.row(align=True)
    button.enabled = bpy.app.online_access
    begun = home.download_folder(home.PUBLISHED_REPOSITORY).exists()
    button.operator(
        "stablematerials.download", text="Resume" if begun else "Download", icon="IMPORT"
    )
    row.operator("wm.url_open", text="Licence", icon="URL").url = maintenance.PUBLISHED_PAGE


def _online_switch(layout: Any, context: Any) -> None:
    if bpy.app.online_access_override:
        paragraph(layout, context, "Blender was started in offline mode.", "INTERNET_OFFLINE")
    else:
        layout.prop(context.preferences.system, "use_online_access", text="Allow Online Access")


def status(layout: Any, context: Any) -> None:
    current = session.current()
    for job in current.jobs:
        if job in current.setup.jobs:
            layout.label(text=f"{job.title}...")
        row = layout.row(align=True)
        stage = "Stopping" if job.cancelled.is_set() else job.stage
        row.progress(
            factor=job.fraction, text=stage if job.thread else f"Next: {job.title}", translate=False
        )
        row.operator("stablematerials.cancel", text="", icon="X").job = str(id(job))
    if current.message:
        box = layout.box()
        box.alert = current.failed
        paragraph(box, context, current.message, "ERROR" if current.failed else "INFO")


def gallery(layout: Any, context: Any, folders: list[Path]) -> None:
    material = context.object.active_material if context.object else None
    in_use = material.get(FOLDER_NAME) if material else None
    columns = max(2, int(width_in_units(context) / 5))
    side = min(6, width_in_units(context) / columns - 0.3)
    for first in range(0, len(folders), columns):
        row = layout.split(factor=1 / columns)
        for folder in folders[first : first + columns]:
            cell = row.column()
            # Blender has no button with a large picture. This one takes no room, so the picture is
            # drawn over it.
            behind = cell.column()
            behind.ui_units_y = 0.001
            button = behind.column()
            button.scale_y = side + 0.2
            button.operator(
                "stablematerials.apply", text="", depress=folder.name == in_use
            ).folder = str(folder)
            cell.template_icon(thumbnails.icon(folder), scale=side)
        for _ in range(columns - len(folders[first : first + columns])):
            row.column()
