"""Reading each word that the starter was never taught as the nearest that it was, or as unknown."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from open_clip import SimpleTokenizer
from stablematerials.core.errors import Failure
from torch import Tensor

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 49408
START_AND_END = [TOKENS - 2, TOKENS - 1]
UNKNOWN = 0
ALIKE = 0.66  # The cosine from which two words are mostly synonyms, or forms of one word.


def word_rows(vocabulary: Sequence[str]) -> Tensor:
    """For each of CLIP's tokens, its row in a short table. The end token's is the last."""
    tokenizer = SimpleTokenizer()
    taught = sorted({token for phrase in vocabulary for token in tokenizer.encode(phrase)})
    rows = torch.full((TOKENS,), UNKNOWN)
    rows[taught + START_AND_END] = torch.arange(1, len(taught) + 3)

    words = {}
    for token in range(START_AND_END[0]):
        piece = tokenizer.decoder[token]
        word = piece.removesuffix("</w>")
        if word != piece and word.isascii() and word.isalpha() and len(word) > 2:
            words[word] = token
    taught_words = {word for phrase in vocabulary for word in phrase.split()}
    is_taught = torch.tensor([word in taught_words for word in words])
    tokens = torch.tensor(list(words.values()))
    vectors = meanings(list(words))
    likeness, nearest = (vectors @ vectors[is_taught].T).max(1)
    borrows = (likeness > ALIKE) & (rows[tokens] == UNKNOWN)
    rows[tokens[borrows]] = rows[tokens[is_taught]][nearest[borrows]]
    return rows


@torch.no_grad()
def meanings(words: list[str]) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(SENTENCE_MODEL)
        model = AutoModel.from_pretrained(SENTENCE_MODEL)
    except OSError as error:
        problem = f"{SENTENCE_MODEL} could not be fetched."
        raise Failure(problem, "Connect to the internet, and try again.") from error
    pieces = tokenizer(words)["input_ids"]
    lengths = torch.tensor([len(each) for each in pieces])
    table = torch.empty(len(words), model.config.hidden_size)
    for length in lengths.unique():  # Words of one length need no padding.
        for rows in (lengths == length).nonzero()[:, 0].split(1024):
            batch = torch.tensor([pieces[row] for row in rows])
            table[rows] = model(batch).last_hidden_state.float().mean(1)
    return F.normalize(table)
