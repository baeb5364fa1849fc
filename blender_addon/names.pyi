# For type checkers. build_addon.py puts the real module here.
from backend.names import *  # noqa: F403
