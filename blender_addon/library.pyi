# For type checkers. build_addon.py puts the real module here.
from backend.library import *  # noqa: F403
