"""File names from users' words."""

import re
import unicodedata

FIRST_PICTOGRAPH = "\u2600"  # Symbols before it, such as the degree sign, are punctuation.


def slug(text: str, length: int = 40) -> str:
    """Safe in a file name on every system, once something is appended: alone it could be a name
    such as CON.

    `length` is in UTF-16 units, in which Windows limits a path. Each takes at most three bytes of
    UTF-8.
    """
    name = "_".join(words(text)).encode("utf-16-le")[: 2 * length].decode("utf-16-le", "ignore")
    return name.strip("_") or "material"


def words(text: str) -> list[str]:
    """In lower case, with their marks, such as the vowels of Hindi or Thai.

    An emoji gives its name.
    """
    spelt = "".join(map(_spelt, unicodedata.normalize("NFKC", text))).lower()
    return re.findall(r"\w\S*", unicodedata.normalize("NFC", spelt))


def _spelt(character: str) -> str:
    kind = unicodedata.category(character)
    name = unicodedata.name(character, f"u{ord(character):x}")
    # Unassigned, if it is newer than this Python.
    if kind in ("So", "Cn") and character >= FIRST_PICTOGRAPH:
        return f" {name.replace('-', ' ')} "
    is_mark = kind in ("Mn", "Mc") and "VARIATION SELECTOR" not in name
    return character if character.isalnum() or is_mark else " "
