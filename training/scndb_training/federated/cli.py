"""``scndb-train federate`` and the ``federation`` commands."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_scndb.cli.arguments import Axes, Domain, Variable
from napari_scndb.cli.terminal import make_app, require_extra, tell
from napari_scndb.errors import InputError
from napari_scndb.pipeline.grid import listed, numbers
from scndb_training.options import Data, Device, Folder, Name

app = make_app("Federated training across machines, and its comparison.")

Init = Annotated[
    Path | None, Option(help="The checkpoint to start from. Default: the packaged one.")
]
Scans = Annotated[Path, Argument(help="A folder of undersampled raw data.")]


def adapt(
    scans: Scans,
    output: Folder,
    init: Init = None,
    steps: Annotated[int, Option(min=1, help="In each of the nine parts of the run.")] = 100,
    seed: Annotated[int, Option(min=0)] = 0,
    name: Name = "adapted",
    axes: Axes = None,
    variable: Variable = None,
    domain: Domain = None,
    device: Device = "auto",
) -> None:
    """Adapt the network for raw data to your undersampled scans, with no reference images."""
    from napari_scndb.io.atomic import check_writable, locked
    from napari_scndb.methods.devices import pick_device
    from scndb_training.federated.in_process import run_in_process
    from scndb_training.federated.scans import SiteScans
    from scndb_training.federated.server import STATE_FILE, plan_for, prepare
    from scndb_training.federated.site import Site, describe_outcome, initial_weights
    from scndb_training.federated.state import MODEL_FILE, stored_scans

    found = SiteScans(scans, axes=axes, variable=variable, domain=domain)
    site = Site(name, found, output, init, pick_device(device))
    progress = output / "progress"
    check_writable(output / MODEL_FILE)
    with locked(output / "run", wait=False):
        plan = plan_for(progress, {"steps": steps, "seed": seed})
        if (progress / STATE_FILE).exists():
            stored = prepare(progress, plan, [name], lambda: initial_weights(init))
            if stored.is_finished:
                site.require_own_run(stored.request)
                tell(f"the run in {output} is finished; choose a new folder for another")
                return
        found = site.scans = found.known_as(stored_scans(output))
        tell(f"training on {len(found.training)} slices, withholding {len(found.withheld)}")
        run_in_process(progress, plan, [site], tell)
    tell(describe_outcome(output))


def federate(
    config: Annotated[
        Path | None, Argument(help="A TOML file. Default: a demonstration on the sample.")
    ] = None,
    output: Folder = Path("federation"),
    device: Device = "auto",
) -> None:
    """Train a model for each site from undersampled k-space, with all sites on this machine."""
    require_extra("flwr", "federate")
    from napari_scndb.methods.devices import pick_device
    from scndb_training.federated.config import read_config
    from scndb_training.federated.demonstration import unseen_file, write_demonstration
    from scndb_training.federated.flower.roles import run_on_loopback
    from scndb_training.federated.site import describe_outcome
    from scndb_training.federated.state import MODEL_FILE

    device = pick_device(device)
    settings = read_config(config, "data") if config else write_demonstration(output)
    run_on_loopback(settings, output, device)
    for name in settings.sites:
        tell(describe_outcome(output / name))
    if not config:
        scan, model = unseen_file(output, "north"), output / "north" / MODEL_FILE
        arguments = shlex.join([str(scan), "--model", str(model)])
        tell(f"try one: scndb reconstruct {arguments} -o north.h5")


@app.command()
def key(output: Annotated[Path, Argument(help="The private key's file.")]) -> None:
    """At a site: make its key. Send the .pub file to the server's operator."""
    require_extra("flwr", "federate")
    from scndb_training.federated.flower.keys import public_key_file, write_site_key

    write_site_key(output)
    tell(f"keep {output} secret, and send {public_key_file(output)} to the server's operator")


@app.command()
def serve(config: Annotated[Path, Argument(help="A TOML file.")], output: Folder) -> None:
    """At the server: wait for the listed sites, then average their weights."""
    require_extra("flwr", "federate")
    from scndb_training.federated.config import read_config
    from scndb_training.federated.flower import roles

    roles.serve(read_config(config, "public_key"), output)


@app.command()
def join(
    server: Annotated[str, Argument(help="HOST:PORT.")],
    data: Scans,
    output: Folder,
    key: Annotated[Path, Option(help="This site's private key.")],
    certificate: Annotated[Path, Option(help="The server's certificate.pem.")],
    init: Init = None,
    mask: Annotated[
        str, Option(help="The kind of mask, for a run that release 0.2.0 began.")
    ] = "equispaced_fraction",
    name: Annotated[str, Option(help="The model's name, which results record.")] = "site",
    device: Device = "auto",
) -> None:
    """At a site: train on its scans and exchange weights with the server."""
    require_extra("flwr", "federate")
    from napari_scndb.methods.devices import pick_device
    from scndb_training.federated.config import check_site_name
    from scndb_training.federated.flower import roles
    from scndb_training.federated.site import describe_outcome

    check_site_name(name)
    site = {"name": name, "data": str(data.absolute()), "mask": mask, "device": pick_device(device)}
    roles.join(
        server, site | {"init": str(init.absolute()) if init else ""}, certificate, key, output
    )
    tell(describe_outcome(output))


@app.command()
def compare(
    data: Data,
    output: Folder,
    acceleration: Annotated[str, Option(help="Rates, with commas between.")] = "4",
    seeds: Annotated[int, Option(min=1)] = 3,
    stages: Annotated[int, Option(min=1, help="Of three exchanges each.")] = 4,
    steps: Annotated[int, Option(min=1, help="At each site between two exchanges.")] = 30,
    slices: Annotated[int, Option(min=2, help="At each limb site; low-field has more.")] = 3,
    learning_rate: float = 1.5e-3,
    method: Annotated[str, Option(help="Methods.")] = "alone,shared,unrefined,full,supervised",
    split: Annotated[str, Option(help="The split to score on.")] = "test",
    mask: Annotated[str | None, Option(help="One kind for all sites, such as regular.")] = None,
    init: Init = None,
    device: Device = "auto",
) -> None:
    """Compare the method with its parts and with supervised training, on made-up sites."""
    from napari_scndb.io.atomic import check_writable
    from napari_scndb.io.tables import read_table, write_table
    from napari_scndb.methods.devices import pick_device
    from scndb_training.federated import comparison
    from scndb_training.federated.plan import Plan

    rates, table = numbers(acceleration, "--acceleration"), output / "scores.csv"
    check_writable(table)
    if table.exists():
        # Only an earlier comparison's table is replaced.
        try:
            read_table(table, "zero_filled_tissue_psnr")[0]["site"]
        except (InputError, LookupError):
            raise InputError(f"{table} is no table of a comparison; move it") from None
    plan = Plan(stages=stages, steps=steps, learning_rate=learning_rate)
    rows = comparison.FederationComparison(
        plan, rates, seeds, listed(method), slices, split, mask, init, pick_device(device)
    ).run(data, output)
    write_table(table, list(rows[0]), rows)
    print(comparison.comparison_table(rows))
