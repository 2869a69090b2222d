import logging

import pytest


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """An empty cache for each test, so that compilations can be counted."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("JAXCUDA_EXT_CACHE_DIR", str(folder))
    monkeypatch.delenv("JAXCUDA_EXT_CACHE_MAX_BYTES", raising=False)
    return folder


@pytest.fixture
def compilations(caplog):
    """A function that counts the real compilations since it was last called."""
    caplog.set_level(logging.DEBUG, logger="jaxcuda_ext")

    def count():
        messages = caplog.messages
        caplog.clear()
        return sum(message.startswith("compiling") for message in messages)

    return count
