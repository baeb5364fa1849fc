"""A frozen table of word meanings, so that a word in no caption lands near those that are."""

import torch
import torch.nn.functional as F
from open_clip import SimpleTokenizer
from stablematerials.core.errors import Failure
from torch import Tensor

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 49408


@torch.no_grad()
def meanings(words: list[str]) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(SENTENCE_MODEL)
        model = AutoModel.from_pretrained(SENTENCE_MODEL)
    except OSError as error:
        raise Failure(
            f"{SENTENCE_MODEL} could not be fetched.", "Connect to the internet, and try again."
        ) from error
    pieces = tokenizer(words)["input_ids"]
    lengths = torch.tensor([len(each) for each in pieces])
    table = torch.empty(len(words), model.config.hidden_size)
    for length in lengths.unique():  # Words of one length need no padding.
        for rows in (lengths == length).nonzero()[:, 0].split(1024):
            table[rows] = model(torch.tensor([pieces[row] for row in rows])).last_hidden_state.mean(
                1
            )
    return F.normalize(table)


def word_table(known: Tensor, width: int) -> Tensor:
    """A row for each of CLIP's tokens.

    It keeps the directions in which the `known` tokens differ most.
    """
    tokenizer = SimpleTokenizer()
    table = meanings([tokenizer.decode([token]).strip() or "." for token in range(TOKENS - 2)])
    table -= table.mean(0)
    axes = torch.linalg.svd(table[known], full_matrices=False).Vh[:width]
    # The last two start and end a text.
    table = torch.cat([table @ axes.T, torch.randn(2, width) * width**-0.5])
    return table / table[known].std()


def drawn_in(table: Tensor, known: Tensor) -> Tensor:
    """Each other word moved most of the way to the known ones that it clearly resembles, as
    "scarlet" does "red".
    """
    similarity = F.normalize(table) @ F.normalize(table[known]).T
    nearest = (
        F.normalize((25 * similarity).softmax(1) @ table[known]) * table[known].norm(dim=1).mean()
    )
    pull = 0.7 * ((similarity.amax(1, keepdim=True) - 0.35) / 0.12).clamp(0, 1)
    pull[known] = pull[-2:] = 0
    return table.lerp(nearest, pull)
