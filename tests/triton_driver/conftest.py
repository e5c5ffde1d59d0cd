import pytest


@pytest.fixture(autouse=True)
def triton_settings(monkeypatch):
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
