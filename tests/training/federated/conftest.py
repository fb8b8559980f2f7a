import pytest
from builders import write_undersampled

from napari_scndb import load_model
from napari_scndb.methods.scndb.config import UnrolledArchitecture
from scndb_training.federated.in_process import run_in_process
from scndb_training.federated.plan import Plan
from scndb_training.federated.scans import SiteScans
from scndb_training.federated.site import MODEL_FILE, Site


@pytest.fixture
def plan():
    network = UnrolledArchitecture(n_stages=1, width=4)
    return Plan(stages=2, exchanges=2, steps=2, batch_pixels=3000, network=network)


@pytest.fixture
def scans(tmp_path):
    """Two sites that differ in size and in coils."""
    return {
        "large": write_undersampled(tmp_path / "scans/large", 5, n_coils=3),
        "small": write_undersampled(tmp_path / "scans/small", 1, n_coils=1),
    }


@pytest.fixture
def make_sites(scans):
    return lambda folder: [
        Site(name, SiteScans(data, "equispaced_fraction"), folder / name)
        for name, data in scans.items()
    ]


@pytest.fixture
def models(scans):
    """Each site's final weights in a run's folder."""
    return lambda folder: {
        name: load_model(folder / name / MODEL_FILE).networks.state_dict() for name in scans
    }


@pytest.fixture
def run(make_sites, models, tmp_path):
    def run(name, plan):
        run_in_process(tmp_path / name / "server", plan, make_sites(tmp_path / name))
        return models(tmp_path / name)

    return run
