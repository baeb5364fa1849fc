"""What a user asks for, and the limits on it. `material.json` stores the same fields."""

import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, get_args

from . import checks
from .errors import BadInput
from .operations import GENERATE, IMPORT, OPERATIONS, Operation
from .text import quote

Tile = Literal["xy", "x", "y", "none"]
Sampler = Literal["lcm", "ddim"]
Detail = Literal["auto", "network", "diffusion"]
Precision = Literal["auto", "fp32", "fp16", "bf16"]
Preset = Literal["gltf", "unreal", "unity-urp", "unity-hdrp", "godot"]
ImageFormat = Literal["png", "jpeg", "webp"]
Size = tuple[int, int]  # Width, height.
Corners = tuple[tuple[float, float], ...]  # X, Y in pixels, clockwise from the top left.

STEP_PRESETS = (4, 8, 16)
STRENGTHS = {"near": 0.5, "far": 0.8}
HEIGHT_MASKS = ("low", "high")
MASK_AMOUNT = 0.25  # Of the area.
MAX_STEPS = {"lcm": 50, "ddim": 200}
MAX_GUIDANCE = 30
# What set-up tries on a device: steps enough to record a CUDA graph, and one enlargement.
SELF_TEST = {"text": "stone wall", "sample_size": 128, "steps": 5, "size": 256}
PUBLISHED_GUIDANCE = 10.0  # The default of a model that states none.
MAX_DETAIL_AMOUNT = 2
MAX_SEED = 2**31 - 1  # The largest integer that a Blender property holds.
MAX_COUNT = 64
SIZE_RANGE = (16, 8192)
SAMPLE_SIZE_RANGE = (64, 1024)
SAMPLE_SIZE_STEP = 64


@dataclass(frozen=True)
class Request:
    """What to make. `None` leaves the choice to the model, to an edit's source, or to chance."""

    text: str = ""
    image: str | None = None
    negative: str = ""
    image_weight: float = 0.5
    size: Size | None = None
    sample_size: Size | None = None
    seed: int | None = None
    count: int = 1
    steps: int | None = None
    guidance: float | None = None
    sampler: Sampler | None = None
    tile: Tile | None = None
    edit: str | None = None  # The operation, unless it is to generate.
    source: str | None = None
    mask: str | None = None  # A picture, or one of `HEIGHT_MASKS`.
    strength: float | None = None
    mask_amount: float | None = None
    detail: Detail = "auto"
    detail_amount: float = 1.0
    color: str | None = None  # The average of the base colour, as a hex code.
    corners: Corners | None = None  # Of the surface in a photograph.

    def __post_init__(self) -> None:
        check = self._check
        check("text", checks.text)
        check("negative", checks.text)
        for name in ("image", "source", "mask"):
            check(name, checks.path)
        if not isinstance(self.edit, str) or self.edit != IMPORT.name:
            check("edit", checks.choice, [name for name in OPERATIONS if name != GENERATE.name])
        check("strength", _strength)
        check("mask_amount", checks.number, 0.01, 1)
        self._check_needs()
        check("sampler", checks.choice, get_args(Sampler))
        check("tile", checks.choice, get_args(Tile))
        check("detail", checks.choice, get_args(Detail))
        check("detail_amount", checks.number, 0, MAX_DETAIL_AMOUNT)
        check("image_weight", checks.number, 0, 1)
        check("size", checks.size, *SIZE_RANGE, 1)
        check("sample_size", checks.size, *SAMPLE_SIZE_RANGE, SAMPLE_SIZE_STEP)
        check("color", checks.color)
        check("corners", checks.corners)
        check("count", checks.integer, 1, MAX_COUNT)
        check("seed", checks.integer, 0, MAX_SEED - self.count + 1)
        check("steps", checks.integer, 1, MAX_STEPS[self.chosen_sampler])
        check("guidance", checks.number, 1, MAX_GUIDANCE)

    @property
    def operation(self) -> Operation:
        return OPERATIONS.get(self.edit, IMPORT) if self.edit else GENERATE

    @property
    def chosen_sampler(self) -> Sampler:
        return self.sampler or "lcm"

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        listed = ", ".join(known)
        if not isinstance(data, Mapping):
            raise BadInput("The request is not an object.", f"Give its fields by name: {listed}.")
        if unknown := [name for name in data if name not in known]:
            problem = f"A request has no field {quote(unknown[0])}."
            raise BadInput(problem, f"Its fields are {listed}.")
        return cls(**data)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def seeds(self) -> list[int]:
        """One for each material. Without a `seed`, each call draws anew."""
        first = secrets.randbelow(1_000_000) if self.seed is None else self.seed
        return list(range(first, first + self.count))

    def _check(self, name: str, check: Callable[..., Any], *limits: Any) -> None:
        value = getattr(self, name)
        may_be_blank = getattr(Request, name) is None
        if value is not None or not may_be_blank:
            object.__setattr__(self, name, check(name.replace("_", " "), value, *limits))

    def _check_needs(self) -> None:
        needs = self.operation.needs
        if ("source" in needs) != bool(self.source) or (self.strength and not self.source):
            remedy = "Give vary, repaint or refine a folder."
            raise BadInput("A source and a strength belong to an edit.", remedy)
        if ("mask" in needs) != bool(self.mask):
            remedy = "Paint white what should change."
            raise BadInput("A repaint needs a mask, and nothing else takes one.", remedy)
        if self.mask_amount and self.mask not in HEIGHT_MASKS:
            remedy = "Choose one of those, or leave the amount out."
            raise BadInput("A mask amount belongs to the masks low and high.", remedy)
        if "photo" in needs and not self.image:
            raise BadInput("The photograph is missing.", "Give it as the image.")
        if "photo" in needs and self.count != 1:
            raise BadInput(
                "A photograph gives one material.", "Leave the count out, or set it to 1."
            )
        if "photo" not in needs and self.corners is not None:
            raise BadInput("Corners belong to a photograph.", "Use photo, or leave them out.")
        if "prompt" in needs and not self.text and not self.image:
            remedy = 'Describe a material, such as "red brick wall", or give an image.'
            raise BadInput("The prompt is empty.", remedy)


def _strength(name: str, value: Any) -> float:
    if isinstance(value, str):
        with suppress(ValueError):
            value = STRENGTHS.get(value) or float(value)
    return checks.number(name, value, 0.02, 1)
