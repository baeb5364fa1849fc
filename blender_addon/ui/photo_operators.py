"""Operators for a photograph: opening it, and dragging its corners in the Image Editor."""

import math
from collections.abc import Iterator
from typing import Any

import bpy
from bpy.props import BoolProperty, StringProperty
from mathutils import Matrix, Vector

from ..core.errors import BadInput
from ..core.request import Corners
from ..jobs.photo import opening_job
from ..scene import corners
from ..scene.paths import absolute
from .base import FORGOTTEN, Action, image_editor, push_undo, start
from .settings import prompt_image

ONLY_THE_ENGINE_READS = (".heic", ".heif", ".hif")
HINT = "Drag the corners onto a rectangle of the surface. Enter: done. Esc: cancel"
GRID = 6  # Cells on a side, to lay along the courses.
GRIP = 40  # Pixels within which a click takes a corner.
HANDLE = 9
SOUND = (1.0, 0.75, 0.1)
CROSSED = (1.0, 0.1, 0.1)


class OpenPicture(Action, bpy.types.Operator):
    """Open a picture or a photograph, also as HEIC"""

    bl_idname = "stablematerials.open_picture"
    bl_label = "Open Picture"
    __annotations__ = {
        "filepath": StringProperty(subtype="FILE_PATH", options=FORGOTTEN),
        "filter_glob": StringProperty(
            default="*.hei[cf];*.HEI[CF];*.hif;*.HIF", options={"HIDDEN"}
        ),
        "filter_image": BoolProperty(default=True, options={"HIDDEN"}),
        "filter_folder": BoolProperty(default=True, options={"HIDDEN"}),
    }

    def invoke(self, context: Any, event: Any) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def act(self, context: Any) -> None:
        file = absolute(self.filepath)
        if file.suffix.lower() in ONLY_THE_ENGINE_READS:
            start(opening_job(file, _choose))
            return
        try:
            _choose(bpy.data.images.load(str(file), check_existing=True))
        except RuntimeError as error:
            raise BadInput(f"Blender cannot open {file}.", "Choose a picture's file.") from error


def _choose(image: bpy.types.Image) -> None:
    bpy.context.scene.stablematerials.image = image
    push_undo()


class ClearCorners(Action, bpy.types.Operator):
    """Use the whole photograph, levelled if it has clear lines"""

    bl_idname = "stablematerials.clear_corners"
    bl_label = "Clear Corners"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        corners.put(_photograph(context), None)


class SetCorners(Action, bpy.types.Operator):
    """Drag four corners onto a rectangle of the surface, to remove the perspective"""

    bl_idname = "stablematerials.set_corners"
    bl_label = "Set Corners"
    bl_options = {"UNDO"}
    running: "SetCorners | None" = None

    def act(self, context: Any) -> None:
        image = _photograph(context)
        if not all(image.size):
            raise BadInput(f"Blender cannot show {image.name}.", "Open a picture's file.")
        context.scene.stablematerials.image = image
        self.uid = image.session_uid  # A reference would not outlast an undo.
        self.before = corners.of(image)
        corners.put(image, self.before or corners.INSET)

    def invoke(self, context: Any, event: Any) -> set[str]:
        if SetCorners.running:
            SetCorners.running.stop(context)
            return {"FINISHED"}
        if self.execute(context) != {"FINISHED"} or not (area := image_editor(context)):
            return {"CANCELLED"}
        area.spaces.active.image = self.image
        area.spaces.active.ui_mode = "VIEW"
        area.spaces.active.show_repeat = False
        self.held: int | None = None
        self.is_framed = False
        self.drawing = bpy.types.SpaceImageEditor.draw_handler_add(
            self.draw_corners, (), "WINDOW", "POST_PIXEL"
        )
        SetCorners.running = self
        context.workspace.status_text_set(HINT)
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    @property
    def image(self) -> Any:
        return next((each for each in bpy.data.images if each.session_uid == self.uid), None)

    def modal(self, context: Any, event: Any) -> set[str]:
        if SetCorners.running is not self:
            return {"CANCELLED", "PASS_THROUGH"}
        views = list(_views(context, self.image))
        if not views or not corners.of(self.image):
            self.stop(context)
            return {"FINISHED", "PASS_THROUGH"}
        area, region = views[0]
        if not self.is_framed and region.width > 1:  # A new editor has no size until it is drawn.
            self.is_framed = True
            with context.temp_override(area=area, region=region):
                bpy.ops.image.view_all(fit_view=True)
        pointer = event.mouse_x - region.x, event.mouse_y - region.y
        is_inside = 0 <= pointer[0] < region.width and 0 <= pointer[1] < region.height
        if self.held is not None:
            self._drag(region, pointer)
            if event.type == "LEFTMOUSE" and event.value == "RELEASE":
                self.held = None
            return {"RUNNING_MODAL"}
        if event.value != "PRESS":
            return {"PASS_THROUGH"}
        if event.type in ("RET", "NUMPAD_ENTER", "ESC"):
            if event.type == "ESC":
                corners.put(self.image, self.before)
            self.stop(context)
            return {"CANCELLED" if event.type == "ESC" else "FINISHED"}
        if event.type == "LEFTMOUSE" and is_inside:
            places = _on_screen(region, corners.of(self.image) or ())
            distance, nearest = min((math.dist(pointer, at), i) for i, at in enumerate(places))
            if distance < GRIP * context.preferences.system.ui_scale:
                self.held = nearest
                self.grip = Vector(places[nearest]) - Vector(pointer)
                return {"RUNNING_MODAL"}
        return {"PASS_THROUGH"}

    def cancel(self, context: Any) -> None:
        if SetCorners.running is self:
            self.stop(context)

    def stop(self, context: Any) -> None:
        SetCorners.running = None
        bpy.types.SpaceImageEditor.draw_handler_remove(self.drawing, "WINDOW")
        if context.workspace:
            context.workspace.status_text_set(None)
        for area in context.screen.areas if context.screen else ():
            area.tag_redraw()

    def _drag(self, region: Any, pointer: tuple[int, int]) -> None:
        moved = list(corners.of(self.image) or ())
        moved[self.held or 0] = region.view2d.region_to_view(*(Vector(pointer) + self.grip))
        corners.put(self.image, tuple(moved))
        region.tag_redraw()

    def draw_corners(self) -> None:
        image = self.image
        if image and bpy.context.space_data.image == image and (shares := corners.of(image)):
            places = _on_screen(bpy.context.region, shares)
            _draw(places, corners.are_sound(image))


def _photograph(context: Any) -> bpy.types.Image:
    image = prompt_image(context.scene.stablematerials, context)
    if image is None:
        raise BadInput("No photograph is chosen.", "Tick Image Prompt, and open one.")
    if not image.is_editable:
        raise BadInput(f"The image {image.name} is linked from a library.", "Make it local first.")
    return image


def _views(context: Any, image: Any) -> Iterator[tuple[Any, Any]]:
    for area in context.screen.areas:
        if image and area.type == "IMAGE_EDITOR" and area.spaces.active.image == image:
            yield area, next(region for region in area.regions if region.type == "WINDOW")


def _on_screen(region: Any, shares: Corners) -> Corners:
    return tuple(region.view2d.view_to_region(x, y, clip=False) for x, y in shares)


def _grid(places: Corners) -> list[Vector]:
    """The ends of lines that are evenly spaced on the surface, and so in perspective here."""
    first, second, third, fourth = (Vector((x, y, 1)) for x, y in places)
    # With these weights, the four are a parallelogram in homogeneous coordinates.
    weights = Matrix([-first, second, fourth]).transposed().inverted_safe() @ third
    origin = first * weights[0]
    across = second * weights[1] - origin
    down = fourth * weights[2] - origin
    ends = []
    for share in (step / GRID for step in range(1, GRID)):
        ends += [origin + share * across + end * down for end in (0, 1)]
        ends += [origin + end * across + share * down for end in (0, 1)]
    return [end.xy / end.z for end in ends if end.z > 0]


def _draw(places: Corners, are_sound: bool) -> None:
    import gpu  # Not there without a window.
    from gpu_extras.batch import batch_for_shader

    scale = bpy.context.preferences.system.ui_scale
    outline = [places[index - end] for index in range(4) for end in (0, 1)]
    for x, y in places:
        box = [
            (x + a * HANDLE * scale, y + b * HANDLE * scale)
            for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))
        ]
        outline += [box[index - end] for index in range(4) for end in (0, 1)]
    colour = SOUND if are_sound else CROSSED
    grid = _grid(places) if are_sound else []
    shader = gpu.shader.from_builtin("POLYLINE_UNIFORM_COLOR")
    shader.uniform_float("viewportSize", gpu.state.viewport_get()[2:])
    gpu.state.blend_set("ALPHA")
    for ends, width, rgba in (
        (grid, 1, (*colour, 0.6)),
        (outline, 4, (0, 0, 0, 0.7)),
        (outline, 2, (*colour, 1)),
    ):
        if ends:
            shader.uniform_float("lineWidth", width * scale)
            shader.uniform_float("color", rgba)
            batch_for_shader(shader, "LINES", {"pos": [(x, y, 0) for x, y in ends]}).draw(shader)
    gpu.state.blend_set("NONE")


def draw_settings(layout: Any, settings: Any, image: bpy.types.Image | None) -> None:
    """For the panel."""
    row = layout.row(align=True)
    row.enabled = image is not None
    is_running = SetCorners.running is not None
    text = "Done" if is_running else "Set Corners"
    row.operator(SetCorners.bl_idname, text=text, icon="MOD_LATTICE", depress=is_running)
    if image and corners.of(image):
        row.operator(ClearCorners.bl_idname, text="", icon="X")
    layout.prop(settings, "photo_size", text="")


CLASSES = (OpenPicture, ClearCorners, SetCorners)
