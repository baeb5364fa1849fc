"""The GPU path, on an NVIDIA card where there is one, and otherwise on a pretended one.

These tests need a process of their own, since pretending cannot be undone.
"""

import os

import pretended_card
import pytest
import torch
from backend_fixtures import cli, copy, full, home, small, standin  # noqa: F401

IS_REAL = torch.cuda.is_available()
if not IS_REAL:
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_report_header():
    return f"card: {torch.cuda.get_device_name() if IS_REAL else 'pretended'}"


@pytest.fixture(scope="session")
def is_real():
    return IS_REAL


@pytest.fixture(scope="session")
def pretended():
    return None if IS_REAL else pretended_card.install_cuda()


@pytest.fixture
def on_card(pretended):
    """Enter it for work on the card. The CPU's own work is faster outside."""
    return pretended or torch.cuda.device(0)
