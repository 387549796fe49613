import pytest
from small_kernel import SmallKernel


@pytest.fixture(scope="session")
def kernel(tmp_path_factory):
    return SmallKernel(tmp_path_factory.mktemp("kernel"))
