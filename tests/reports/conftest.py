import pytest
from truth.building import Toolchain


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    program = tmp_path_factory.mktemp("build") / "crashes"
    Toolchain("gcc").compile("crashes", "crashes.c", "-o", program)
    return program
