# For type checkers. build_addon.py puts the real module here.
from backend.protocol import *  # noqa: F403
