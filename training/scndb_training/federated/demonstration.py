"""Three made-up sites from the packaged sample. One head is too little to learn much from."""

from pathlib import Path

from napari_scndb.data.volume import Volume
from napari_scndb.io import open_sample
from napari_scndb.io.atomic import write_atomically
from scndb_training.federated.config import Config, SiteConfig
from scndb_training.federated.simulate import Scanner, write_kspace, write_site

SCANNERS = {
    "north": Scanner("equispaced_fraction", coils=8, matrix=128),
    "east": Scanner("random", coils=4, noise=0.02, matrix=128),
    "south": Scanner("variable_density", coils=1, matrix=128),
}
_RATE = 4
_TRAINING, _UNSEEN = slice(0, 18), slice(19, 22)


def unseen_file(folder: Path, site: str) -> Path:
    return folder / "scans" / f"{site}-unseen.h5"


def write_demonstration(folder: Path) -> Config:
    """Each site's undersampled scans and, outside its folder, a fully sampled one to score on."""
    image, sites = open_sample().image, {}
    for number, (name, scanner) in enumerate(SCANNERS.items()):
        data = (folder / "scans" / name).absolute()
        own = Volume.from_array(image[_TRAINING][number :: len(SCANNERS)])
        write_site(data, scanner.protocol([own], _RATE, number))
        if not unseen_file(folder, name).exists():
            with write_atomically(unseen_file(folder, name)) as draft:
                write_kspace(draft, scanner.scan(Volume.from_array(image[_UNSEEN]), number), None)
        sites[name] = SiteConfig(str(data), scanner.mask)
    return Config({"stages": 2, "exchanges": 2, "steps": 60}, sites=sites)
