# For type checkers. build_addon.py puts the real module here.
from backend.batch import *  # noqa: F403
