"""Writing a material folder, whichever operation made its maps."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from safetensors.torch import save
from torch import Tensor

from ..core.library import LATENT, PREVIEW, RECORD
from ..core.progress import SAVE_COST, Meter
from ..core.version import MATERIAL_FORMAT, VERSION
from ..imaging.lazy import LazyImage
from ..imaging.maps import STACK, pick
from ..imaging.pixels import reduced_field, to_image, to_images
from ..imaging.preview import SIDE, render_preview
from .writing import write_folder


def write_material(
    parent: Path,
    name: str,
    maps: LazyImage,
    recipe: Mapping[str, Any],
    pictures: Mapping[str, Image.Image],
    latent: Tensor | None,
    meter: Meter,
) -> tuple[Path, dict[str, Path]]:
    """Returns the folder and its maps. `recipe` has the `request`, the `parent` and the `model`."""
    files = {kind: f"{name}_{kind}.png" for kind in STACK}
    picks = {files[kind]: pick(part) for kind, part in STACK.items()}
    on_block = meter.part("Finishing", math.prod(maps.size) * SAVE_COST)
    images = to_images(maps, picks, {files["height"]}, on_block)
    reduced = reduced_field(images.values(), 2 * SIDE, maps.tile)
    images[PREVIEW] = to_image(render_preview(reduced))

    def finish(draft: Path) -> None:
        if latent is not None:
            (draft / LATENT).write_bytes(save({"latent": latent.cpu().contiguous()}))
        record = {
            "format": MATERIAL_FORMAT,
            "generator": f"stablematerials {VERSION}",
            **recipe,
            "maps": files,
            "bytes": {kind: (draft / file).stat().st_size for kind, file in files.items()},
        }
        text = json.dumps(record, indent=2, ensure_ascii=False)
        (draft / RECORD).write_text(f"{text}\n", encoding="utf-8")

    meter.begin("Saving", 0)
    folder = write_folder(parent, name, {**images, **pictures}, finish)
    return folder, {kind: folder / file for kind, file in files.items()}
