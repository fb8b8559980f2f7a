import pytest
from builders import write_undersampled

from napari_scndb import load_model
from scndb_training.federated.in_process import run_in_process
from scndb_training.federated.plan import Plan
from scndb_training.federated.scans import SiteScans
from scndb_training.federated.server import read_state
from scndb_training.federated.site import Site, initial_weights
from scndb_training.federated.state import MODEL_FILE


@pytest.fixture
def any_gain_counts(monkeypatch):
    """A few steps gain too little for a site to keep them."""
    monkeypatch.setattr(Site, "least_gain", 1)


@pytest.fixture
def plan():
    return Plan(stages=2, exchanges=2, steps=2, batch_pixels=2000, learning_rate=0.003)


@pytest.fixture
def weights(cascade_path):
    """Those that the tests' sites start from."""
    return initial_weights(cascade_path)


@pytest.fixture
def scans(tmp_path):
    """Two sites that differ in size and in coils."""
    return {
        "large": write_undersampled(tmp_path / "scans/large", 2, n_coils=3),
        "small": write_undersampled(tmp_path / "scans/small", 1, n_coils=1),
    }


@pytest.fixture
def make_sites(scans, cascade_path):
    return lambda folder: [
        Site(name, SiteScans(data), folder / name, cascade_path) for name, data in scans.items()
    ]


@pytest.fixture
def models(scans):
    """Each site's final weights in a run's folder, and the server's last mean."""
    return lambda folder: {
        "mean": read_state(folder / "server").request.weights,
        **{name: load_model(folder / name / MODEL_FILE).networks.state_dict() for name in scans},
    }


@pytest.fixture
def run(make_sites, models, tmp_path):
    def run(name, plan):
        run_in_process(tmp_path / name / "server", plan, make_sites(tmp_path / name))
        return models(tmp_path / name)

    return run
