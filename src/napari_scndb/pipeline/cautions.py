"""What a user must know before trusting a run: where it lies outside the model's training."""

from collections.abc import Iterator

from napari_scndb.data.scan import Scan
from napari_scndb.methods.model import ModelCard
from napari_scndb.methods.scndb.config import SMALLEST_TRAINED_WIDTH
from napari_scndb.physics.masks import calibration_lines


def outside_training(scan: Scan, card: ModelCard) -> Iterator[str]:
    if scan.volume.provenance:
        yield "this file is itself a reconstruction, not a scan"
    if count := scan.volume.n_negative:
        yield f"{count} negative values, down to {scan.volume.image.min():.4g}, are taken as zero"
    if scan.lines is None or scan.true_acceleration is None:
        return
    if scan.mask and scan.mask.kind not in card.masks:
        yield f"the model was not trained on {scan.mask.kind} masks"
    low, high = min(card.accelerations), max(card.accelerations)
    # Without a rule only the true rate is known, which strays from the nominal one.
    rate, slack = (scan.mask.acceleration, 1.0) if scan.mask else (scan.true_acceleration, 1.3)
    if not low / slack <= rate <= high * slack:
        yield f"the model was trained for {low:g}× to {high:g}×, not {rate:.3g}×"
    width = len(scan.lines)
    if width < SMALLEST_TRAINED_WIDTH:
        yield f"{width} phase-encoding lines are fewer than the model was trained for"
    elif (n_center := int(calibration_lines(scan.lines).sum())) < round(0.15 * width / rate):
        yield f"a centre of {n_center} lines is narrower than the model was trained for"
