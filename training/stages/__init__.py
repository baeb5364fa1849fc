"""The stages, a module each. A new one needs only its line here."""

from ..loop.stage import Stage
from .appearance import Appearance
from .autoencoder import SmallAutoencoder
from .consistency import Consistency, RefinerConsistency
from .denoising import Denoising
from .detail import Detail
from .diffusion import Diffusion
from .encoders import SingleEncoder, TextureEncoder
from .multi_encoder import MultiEncoder
from .photo import Photo
from .refiner import Refiner
from .semi_supervised import SemiSupervised
from .towers import Towers

IN_ORDER: tuple[type[Stage], ...] = (
    Towers,
    SmallAutoencoder,
    MultiEncoder,
    SingleEncoder,
    TextureEncoder,
    Denoising,
    Diffusion,
    SemiSupervised,
    Refiner,
    Consistency,
    RefinerConsistency,
    Appearance,
    Photo,
    Detail,
)
STAGES = {stage.NAME: stage for stage in IN_ORDER}


def builds_on(later: str, earlier: str) -> bool:
    names = list(STAGES)
    takes_from_it = set(STAGES[later].NEEDS) & set(STAGES[earlier].MAKES)
    return bool(takes_from_it) and names.index(earlier) < names.index(later)
