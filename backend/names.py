"""File names from users' words. Standard library only."""

import re
import unicodedata


def slug(words: str, length: int = 40) -> str:
    """Safe in a file name on every system, once something is appended: alone it could be a name such as CON."""
    return (
        "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", words).lower()))[:length].strip("_") or "material"
    )
