import pytest

from scp_node.intake import Intake
from scp_node.settings import DicomSettings
from scp_node.spool import Spool
from tests.support.scripted_node import Node


@pytest.fixture
def intake(database, tmp_path):
    """Its studies go quiet at once."""
    spool = Spool(tmp_path / "spool")
    spool.create()
    return Intake(database.engine, spool, DicomSettings(quiet_seconds=1e-6))


@pytest.fixture
def node(intake):
    """With one study, which is queued."""
    node = Node(intake)
    node.receive()
    return node
