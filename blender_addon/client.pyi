# For type checkers. build_addon.py puts the real module here.
from backend.client import *  # noqa: F403
