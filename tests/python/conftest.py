import pytest


@pytest.fixture(params=["shm", "tcp"])
def each_backend(request, monkeypatch):
    monkeypatch.setenv("TUTTI_BACKEND", request.param)
    return request.param
