from contextlib import ExitStack
from functools import cache

import pytest
from pydicom.uid import BasicTextSRStorage, EnhancedSRStorage, ImplicitVRLittleEndian

from conformance.station import Station
from dicom_cad.simulator.head import Lesion, make_head
from dicom_cad.simulator.study import StudyOptions, make_series
from tests.running_node import RunningNode, peer_of


@pytest.fixture(scope="session")
def stations():
    with ExitStack() as stack:
        stations = (
            Station("MODERN"),
            Station("ENHANCED", [BasicTextSRStorage, EnhancedSRStorage]),
            Station("BASIC", [BasicTextSRStorage], [ImplicitVRLittleEndian]),
            Station("PICTURES"),
        )
        yield {station.ae_title: stack.enter_context(station) for station in stations}


@pytest.fixture(scope="session")
def station(stations):
    return stations["MODERN"]


@pytest.fixture(scope="session")
def node(stations, tmp_path_factory):
    switches = {"PICTURES": {"objects": ["key_image"]}}
    peers = [peer_of(station, **switches.get(title, {})) for title, station in stations.items()]
    with RunningNode(tmp_path_factory.mktemp("node"), peers=peers, quiet_seconds=1, analysts=1) as node:
        yield node


@pytest.fixture(scope="session")
def new_series():
    """Makes a series with a lesion on the left, in a new study each time."""
    head = cache(lambda: make_head(1, Lesion(side="left"), slices=24, matrix=(192, 192)))
    return lambda **options: make_series(head().volume, StudyOptions(**options))
