import pytest
from raw_builders import Protocol, write_mrd, write_twix


@pytest.fixture(params=["ve", "vb", "ismrmrd"])
def write(request, tmp_path):
    """Writes readouts in each of the scanners' formats."""

    def write(readouts, matrix=(96, 48), **others):
        protocol = Protocol(matrix, readouts=readouts, **others)
        if request.param == "ismrmrd":
            return write_mrd(tmp_path / "scan.h5", protocol)
        return write_twix(tmp_path / "scan.dat", protocol, version=request.param)

    return write
