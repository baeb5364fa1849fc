"""What CLIP's tokenizer makes of a user's words."""

import re
import unicodedata
from copy import copy
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.environment import restoring
from ..core.text import JOINERS

LONGEST_ENTITY = 40


def make_tokenizer(context_length: int) -> Any:
    tokenizer = copy(_tokenizer_module()._tokenizer)  # Building another takes a tenth of a second.
    tokenizer.context_length = context_length
    clean = tokenizer.clean_fn
    # Typed in a prompt, "<end_of_text>" would end it. With a space inside, it is read as words.
    tokenizer.clean_fn = lambda text: re.sub("<(?=(start|end)_of_text>)", "< ", clean(text))
    return tokenizer


@cache
def _tokenizer_module() -> ModuleType:
    """Without open_clip's `__init__`, which takes longer to import than torch itself."""
    package = find_spec("open_clip")
    if not package or not package.origin:
        raise ModuleNotFoundError("No module named 'open_clip'", name="open_clip")
    module = ModuleType("open_clip.tokenizer")
    module.__file__ = str(Path(package.origin).with_name("tokenizer.py"))
    with restoring("TOKENIZERS_PARALLELISM"):  # It sets this for tokenizers that we do not use.
        SourceFileLoader(module.__name__, module.__file__).exec_module(module)
    return module


def unread(tokenizer: Any, text: str) -> str:
    """The end of `text`, as it was typed, that does not fit in CLIP's context."""
    tokens = tokenizer.encode(text)
    room = tokenizer.context_length - 2  # Less the start and end tokens.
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
