import pytest

from tests.gates.support import Desk
from tests.playback.support import Offline
from tests.regression.conftest import project  # noqa: F401


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def offline(project):  # noqa: F811
    return Offline(project)
