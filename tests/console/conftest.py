import pytest

from tests.console.consoles import LoneConsole


@pytest.fixture
def lone(tmp_path):
    console = LoneConsole(tmp_path)
    yield console
    console.engine.dispose()
