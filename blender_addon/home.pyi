# For type checkers. build_addon.py puts the real module here.
from backend.home import *  # noqa: F403
