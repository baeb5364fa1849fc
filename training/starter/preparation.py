"""From the real sets to the starter's subjects, as its UNets are to make them."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from stablematerials.core.errors import BadInput
from stablematerials.files.sources import read_source
from stablematerials.imaging.maps import to_channels

from ..data.augment import seed, to_bytes
from ..data.store import Entry, Sample
from ..recolouring import mean_colour, recoloured
from .patterns import laid
from .subjects import Subject, from_hex, subjects

OFFSET = 12  # Many sets have a joint on their edge, where it would be split between latent cells.


def subject_entries(sources: Sequence[str]) -> Iterator[Entry]:
    """Each source is a folder of sets, named by their ids."""
    folders = {each.name: each for source in sources for each in Path(source).glob("*")}
    if missing := [name for name in subjects() if name not in folders]:
        problem = f"{len(missing)} of the starter's own sets are missing, such as {missing[0]}."
        raise BadInput(problem, "To train on other materials, fine-tune it: --from starter.")
    for name, subject in subjects().items():
        yield name, partial(_read, subject, folders[name])


def _read(subject: Subject, folder: Path) -> Sample:
    width, height = subject.size
    channels = read_source(folder, opengl=True).maps.map(to_channels)
    whole = channels.resized((width, height)).whole()
    if subject.pattern:
        seed(subject.id)
        whole = laid(whole[0], subject.pattern)[None]
    if subject.colour:
        whole = recoloured(whole, mean_colour(whole), from_hex(subject.colour)[None])
    tile = to_bytes(whole[0].roll((OFFSET, OFFSET), (1, 2)))
    return Sample(subject.id, subject.names[0], {"tile": tile})
