"""A whole federation in one process, with function calls as its transport."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from scndb_training.federated.examples import leaving_no_examples
from scndb_training.federated.plan import Plan
from scndb_training.federated.server import coordinate, prepare
from scndb_training.federated.site import Site, initial_weights


def run_in_process(
    folder: Path, plan: Plan, sites: list[Site], report: Callable[[str], object] = lambda _: None
) -> None:
    prepare(folder, plan, [site.name for site in sites], lambda: initial_weights(sites[0].init))
    with ExitStack() as stack:
        for site in sites:
            stack.enter_context(leaving_no_examples(site.folder))
        coordinate(
            folder, lambda request: {site.name: site.answer(request) for site in sites}, report
        )
