"""What CLIP's tokenizer makes of a user's words."""

import re
import unicodedata
from typing import Any

from ..core.text import JOINERS

LONGEST_ENTITY = 40


def without_control_tokens(tokenizer: Any) -> Any:
    """Typed in a prompt, "<end_of_text>" would end it.

    With a space inside it is read as the words that it holds.
    """
    clean = tokenizer.clean_fn
    tokenizer.clean_fn = lambda text: re.sub("<(?=(start|end)_of_text>)", "< ", clean(text))
    return tokenizer


def unread(tokenizer: Any, text: str) -> str:
    """The end of `text`, as it was typed, that does not fit in CLIP's context beside the start and
    end tokens.
    """
    tokens = tokenizer.encode(text)
    room = tokenizer.context_length - 2
    if len(tokens) <= room:
        return ""
    # Tokens spell the text after case, entities and encodings were mended, so beginnings are
    # compared in that form.
    spelt = "".join(tokenizer.decoder[token].removesuffix("</w>") for token in tokens[:room])
    read = bytes(tokenizer.byte_decoder[letter] for letter in spelt)
    cut = 0
    for length in _boundaries(text):
        if read.startswith("".join(tokenizer.clean_fn(text[:length]).split()).encode()):
            cut = length
        elif length > cut + LONGEST_ENTITY:
            # Half an entity, such as "&eac", is no beginning of what was read.
            break
    return text[cut:].lstrip()


def _boundaries(text: str) -> list[int]:
    """Where it can be cut without parting a letter from its marks, or an emoji from its joiner."""
    return [
        index
        for index in range(1, len(text))
        if not unicodedata.category(text[index]).startswith("M")
        and not set(text[index - 1 : index + 1]) & set(JOINERS)
    ]
