"""Writing a material folder, whichever operation made its maps."""

import json
import math
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

from PIL import Image
from safetensors.torch import save
from torch import Tensor

from ..core.library import COLOUR_MAPS, LATENT, PREVIEW, RECORD
from ..core.progress import SAVE_COST, Meter
from ..core.version import MATERIAL_FORMAT, VERSION
from ..imaging.lazy import LazyImage
from ..imaging.maps import STACK
from ..imaging.pixels import reduced_image, to_image
from ..imaging.preview import SIDE, render_preview
from .textures import Texture, render, usual_bits
from .writing import Picture, write_folder


def write_material(
    parent: Path,
    name: str,
    maps: LazyImage,
    recipe: Mapping[str, Any],
    meter: Meter,
    *,
    extras: Mapping[str, LazyImage],
    bits: Mapping[str, int],
    pictures: Mapping[str, Image.Image] | None = None,
    latent: Tensor | None = None,
) -> tuple[Path, dict[str, Path]]:
    """Returns the folder and its maps. `recipe` has the `request`, the `parent` and the `model`.

    `bits` names the maps that need more than usual.
    """
    textures = {
        kind: Texture(itemgetter(kind), bits.get(kind, usual_bits(kind)), kind in COLOUR_MAPS)
        for kind in (*STACK, *extras)
    }
    files = {
        kind: f"{name}_{kind}.{'exr' if texture.bits == 32 else 'png'}"
        for kind, texture in textures.items()
    }
    on_block = meter.part("Finishing", math.prod(maps.size) * SAVE_COST)
    pixels = render(maps, extras, textures, on_block)
    reduced = reduced_image([pixels[kind] for kind in STACK], 2 * SIDE, maps.tile)
    contents: dict[str, Picture] = {files[kind]: each for kind, each in pixels.items()}
    contents[PREVIEW] = to_image(render_preview(reduced))
    contents.update(pictures or {})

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
    folder = write_folder(parent, name, contents, finish)
    return folder, {kind: folder / file for kind, file in files.items()}
