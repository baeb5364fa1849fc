# For type checkers. build_addon.py puts the real module here.
from backend.arguments import *  # noqa: F403
