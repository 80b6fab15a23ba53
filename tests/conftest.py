import pytest
from hypothesis import settings

from tests.checkpoints import save_tiny_checkpoint

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny Llama with random weights."""
    return save_tiny_checkpoint(tmp_path_factory.mktemp("tiny"))
