"""What a method does in its steps and with the subbands, in a few true words."""

from napari_scndb.methods.cascade.model import CascadeModel
from napari_scndb.methods.model import Model
from napari_scndb.methods.scndb.model import BridgeModel, BridgeSampler
from napari_scndb.pipeline.run import Run


def about_steps(run: Run) -> str:
    method = run.method
    if run.planes:
        return "This 3-D scan is restored plane by plane. Click “Planes” above to see their steps."
    if isinstance(method, CascadeModel):
        return (
            "An unrolled cascade with CDEM: each step refines one estimate. Its state is a nearly "
            "noiseless blend of the input and that estimate."
        )
    if not isinstance(method, BridgeSampler):
        has_one = run.result.settings.steps == 1
        return f"{run.result.method} gives its image in one step." if has_one else ""
    kind = "bridge" if method.architecture.process == "bridge" else "baseline"
    text = (
        f"A diffusion {kind}: each step estimates the image from the noisy state, and draws the "
        "next state from that estimate."
    )
    if method.has_round_trip:
        text += " The round trip is θ2's image of the result, and should look like the input."
    return text


def about_subbands(run: Run) -> str:
    method = run.method
    if method.title != run.result.method:  # made elsewhere, or by a model that is gone
        return ""
    if not (isinstance(method, Model) and getattr(method.architecture, "cdem", False)):
        return f"{run.result.method} does not use the subbands."
    if isinstance(method, CascadeModel):
        return (
            "This model embeds the subbands of a nearly noiseless state, which moves from "
            "the input toward the estimate."
        )
    weighting = ", weighted by the time t" if isinstance(method, BridgeModel) else ""
    return f"This model embeds the subbands of its noisy state at each step{weighting}."
