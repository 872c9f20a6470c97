import pytest

from tests.jax_arrays.support import jax


@pytest.fixture(autouse=True, scope="package")
def quick_compiler():
    """The programs are tiny, so optimising them would take most of the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
