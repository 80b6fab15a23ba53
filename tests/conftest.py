import pytest
from hypothesis import settings
from tenacity import wait_none

from langchain_throw import ThrowReasoner
from langchain_throw.cli.main import main
from langchain_throw.runtime.checkpoints import Checkpoint
from tests.checkpoints import save_tiny_checkpoint
from tests.fake_server import fake_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THROW_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny Llama with random weights."""
    return save_tiny_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def reasoner(tiny):
    return ThrowReasoner(model=tiny, n=3, max_tokens=8, seed=1, dtype="float32")


@pytest.fixture
def server(tiny, monkeypatch):
    monkeypatch.setattr("langchain_throw.remote.client._BACK_OFF", wait_none())
    with fake_server(Checkpoint(tiny).tokenizer) as server:
        yield server


@pytest.fixture
def remote(tiny, server):
    with ThrowReasoner(model=tiny, base_url=f"{server.url}/v1/", n=1, max_retries=2) as reasoner:
        yield reasoner


@pytest.fixture
def throw(monkeypatch, capsys):
    """Run the command line; return its exit code, standard output and standard error."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["throw", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run
