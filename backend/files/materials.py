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
from ..imaging.pixels import to_image
from ..imaging.preview import render_preview
from .textures import Texture, usual_bits, write_textures
from .writing import save_picture, write_folder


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

    def finish(draft: Path) -> None:
        by_file = {files[kind]: texture for kind, texture in textures.items()}
        overview = write_textures(draft, maps, extras, by_file, on_block)
        meter.begin("Saving", 0)
        save_picture(to_image(render_preview(overview)), draft / PREVIEW)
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

    folder = write_folder(parent, name, pictures or {}, finish)
    return folder, {kind: folder / file for kind, file in files.items()}
