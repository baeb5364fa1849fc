"""Pieces that several panels draw."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy

from ..core import home
from ..engine.environment import State
from ..engine.windows import VISUAL_CPP
from ..jobs import maintenance, session
from ..jobs.history import Entry
from ..scene.materials import FOLDER_NAME
from . import thumbnails
from .base import active_material

LAYER = "RENDERLAYERS"  # The icon.
CHARACTERS_PER_UNIT = 3.2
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
    width = width_in_units(context)
    if icon != "NONE":
        width -= 1
    characters = max(12, int(width * CHARACTERS_PER_UNIT))
    for line in textwrap.wrap(text, characters):
        column.label(text=line, translate=False, icon=icon)
        if icon != "NONE":
            icon = "BLANK1"


def optional(layout: Any, owner: Any, switch: str) -> Any:
    """A checkbox, and beside it a place for the field that it enables."""
    row = layout.row(align=True)
    row.prop(owner, switch, text="")
    field = row.row(align=True)
    field.enabled = getattr(owner, switch)
    return field


def set_up(layout: Any, context: Any, state: State) -> None:
    button, text = SET_UP[state]
    paragraph(layout, context, text)
    is_offline_bundle = bool(session.current().environment.bundle.facts.get("offline"))
    is_allowed = bpy.app.online_access or state is State.STALE or is_offline_bundle
    if not is_allowed:
        _online_switch(layout, context)
    row = layout.row()
    row.scale_y = 1.5
    row.enabled = is_allowed
    row.operator("stablematerials.setup", text=button, icon="IMPORT")


def model_offer(layout: Any, context: Any) -> None:
    terms = f"{maintenance.PUBLISHED_SIZE}, {maintenance.PUBLISHED_LICENCE} licence"
    paragraph(layout, context, f"For full quality, get the published model: {terms}.")
    if not bpy.app.online_access:
        _online_switch(layout, context)
    row = layout.row(align=True)
    button = row.row(align=True)
    button.enabled = bpy.app.online_access
    begun = home.download_folder(home.PUBLISHED_REPOSITORY).exists()
    text = "Resume" if begun else "Download"
    button.operator("stablematerials.download", text=text, icon="IMPORT")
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
        stage = job.stage if job.thread else f"Next: {job.title}"
        if job.cancelled.is_set():
            stage = "Stopping"
        row.progress(factor=job.fraction, text=stage, translate=False)
        row.operator("stablematerials.cancel", text="", icon="X").job = str(id(job))
    if current.message:
        box = layout.box()
        box.alert = current.failed
        paragraph(box, context, current.message, "ERROR" if current.failed else "INFO")
        if VISUAL_CPP in current.message:
            box.operator("wm.url_open", text="Download It", icon="URL").url = VISUAL_CPP


def candidates(layout: Any, context: Any, folders: list[Path]) -> None:
    for cell, folder in zip(_cells(layout, context, len(folders)), folders, strict=False):
        _thumbnail(cell, context, folder)


def history(layout: Any, context: Any, entries: list[Entry]) -> None:
    for cell, entry in zip(_cells(layout, context, len(entries)), entries, strict=False):
        _thumbnail(cell, context, entry.folder)
        cell.label(text=entry.title[:60], translate=False)
        row = cell.row(align=True)
        star = "SOLO_ON" if entry.is_favourite else "SOLO_OFF"
        for name, icon in (("favourite", star), ("layer_from_history", LAYER), ("trash", "TRASH")):
            button = row.operator(f"stablematerials.{name}", text="", icon=icon, emboss=False)
            button.folder = str(entry.folder)


def _columns(context: Any) -> int:
    return max(2, int(width_in_units(context) / 5))


def _cells(layout: Any, context: Any, count: int) -> Iterator[Any]:
    """In whole rows, so that those of the last are no wider than the others."""
    columns = _columns(context)
    for _ in range(0, count, columns):
        row = layout.split(factor=1 / columns)
        yield from [row.column(align=True) for _ in range(columns)]


def _thumbnail(cell: Any, context: Any, folder: Path) -> None:
    material = active_material(context)
    is_in_use = material is not None and material.get(FOLDER_NAME) == folder.name
    side = min(6, width_in_units(context) / _columns(context) - 0.3)
    # Blender has no button with a large picture. This one takes no room, so the picture is drawn
    # over it.
    stack = cell.column()
    behind = stack.column()
    behind.ui_units_y = 0.001
    button = behind.column()
    button.scale_y = side + 0.2
    button.operator("stablematerials.apply", text="", depress=is_in_use).folder = str(folder)
    stack.template_icon(thumbnails.icon(folder), scale=side)
