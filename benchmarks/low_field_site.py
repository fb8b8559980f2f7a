"""Write the corpus's low-field `train` slices, each undersampled once with `random` at 3×.

python benchmarks/low_field_site.py CORPUS FOLDER
"""

import sys
from pathlib import Path

from scndb_training.data.corpus import read_corpus
from scndb_training.federated.simulate import Scanner, write_site

if __name__ == "__main__":
    corpus, folder = map(Path, sys.argv[1:])
    entries = read_corpus(corpus, ("train",), lambda _: None)
    volumes = [entry.volume for entry in entries if "0.055 T" in entry.contrast]
    write_site(folder, Scanner("random").protocol(volumes, 3, seed=0))
