import os

import pytest

# A worker that tuned itself would compete with the tests, and change its rounding between them.
os.environ["STABLEMATERIALS_TUNE"] = "0"


def pytest_addoption(parser):
    parser.addoption(
        "--large", action="store_true", help="also run the tests that need gigabytes of disk"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("large") and not item.config.getoption("--large"):
        pytest.skip("needs --large")
