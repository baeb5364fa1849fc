# For type checkers. build_addon.py puts the real module here.
from backend.disk import *  # noqa: F403
