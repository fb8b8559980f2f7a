"""Running a federation: all on this machine, as its server, or as one of its sites."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from napari_scndb.cli.terminal import tell
from napari_scndb.errors import InputError
from scndb_training.federated.config import Config
from scndb_training.federated.flower import keys
from scndb_training.federated.flower.link import POLL_SECONDS, Link
from scndb_training.federated.flower.node import Node
from scndb_training.federated.flower.processes import LOOPBACK, launcher
from scndb_training.federated.flower.proxy import find_nginx, start_proxy
from scndb_training.federated.flower.route import Route, routes_to
from scndb_training.federated.plan import Plan
from scndb_training.federated.scans import SiteScans
from scndb_training.federated.server import plan_for, prepare, read_state
from scndb_training.federated.site import Site, initial_weights

# A site bears a gap in the network this long. Flower's server drops it soon after.
_PATIENCE_SECONDS = 45
_LAST_REPLY_SECONDS = 15


def run_on_loopback(config: Config, folder: Path, device: str) -> None:
    scans = {name: SiteScans(Path(site.data)) for name, site in config.sites.items()}
    plan = plan_for(folder / "server", config.plan)
    with ExitStack() as stack:
        server = stack.enter_context(launcher(folder / "server"))
        if not _has_work(server.folder, config, plan):
            request, init = read_state(server.folder).request, config.init
            for name, own in scans.items():
                Site(name, own, folder / name, Path(init) if init else None).require_own_run(
                    request
                )
            return
        stack.enter_context(_saying_how_to_resume(server.folder))
        credentials = keys.server_credentials(server.folder, LOOPBACK)
        sites = {name: stack.enter_context(launcher(folder / name)) for name in config.sites}
        key_files = {name: site.scratch / "key" for name, site in sites.items()}
        for file in key_files.values():
            keys.write_site_key(file)
        public = {n: keys.read_public_key(keys.public_key_file(f)) for n, f in key_files.items()}
        link = Link(server, credentials, public)
        threads = os.environ.get("OMP_NUM_THREADS", max(1, (os.cpu_count() or 1) // len(sites)))
        nodes = [
            Node(
                sites[name],
                {"name": name, "init": config.init, "device": device, **asdict(site)},
                f"{LOOPBACK}:{link.port}",
                credentials / keys.CERTIFICATE,
                key_files[name],
                OMP_NUM_THREADS=str(threads),
            )
            for name, site in config.sites.items()
        ]

        def check_sites() -> None:
            for node in nodes:
                if node.failure:
                    raise InputError(node.failure)
                node.check()

        link.follow(check_sites)


def serve(config: Config, folder: Path) -> None:
    if not config.host:
        raise InputError('the config needs the name that sites will call, as host = "…"')
    find_nginx()
    plan = plan_for(folder, config.plan)
    public_keys = {n: keys.read_public_key(Path(s.public_key)) for n, s in config.sites.items()}
    if len(set(public_keys.values())) < len(public_keys):
        raise InputError("two sites have the same key; each makes its own")
    with launcher(folder) as server:
        if not _has_work(server.folder, config, plan):
            return
        credentials = keys.server_credentials(server.folder, config.host)
        tell(f"give every site {credentials / keys.CERTIFICATE}")
        with _saying_how_to_resume(server.folder):
            link = Link(server, credentials, public_keys)
            listen = config.listen or config.host
            proxy = start_proxy(server, credentials, listen, config.port, link.port)
            tell(f"sites join at {config.host}:{config.port}")
            link.follow(proxy.check)


def join(address: str, site: dict[str, str], certificate: Path, key: Path, folder: Path) -> None:
    host, _, port = address.removeprefix("https://").rstrip("/").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16) or "/" in host:
        raise InputError(f"'{address}' is not of the form HOST:PORT")
    keys.check_site_files(key, certificate)
    SiteScans(Path(site["data"]))
    with launcher(folder) as own:
        route = _wait_for_server(routes_to(f"{host}:{port}", certificate))
        node = Node(own, site, route.address, certificate, key, **route.variables)
        activity, last_seen = "", time.monotonic()
        while True:
            if node.activity != activity:
                tell(activity := node.activity)
            if is_there := route.is_open():
                last_seen = time.monotonic()
            if node.is_finished or node.failure:
                break
            node.check()
            if not is_there and time.monotonic() - last_seen > _PATIENCE_SECONDS:
                raise InputError("the server has stopped; run the same command again to resume")
            time.sleep(2 * POLL_SECONDS)
        # The node still has to deliver its last reply.
        deadline = time.monotonic() + _LAST_REPLY_SECONDS * (1 if node.failure else 40)
        while route.is_open() and time.monotonic() < deadline:
            time.sleep(2 * POLL_SECONDS)
        if node.failure:
            raise InputError(node.failure)


def _wait_for_server(routes: list[Route]) -> Route:
    has_told = False
    while not (route := next((route for route in routes if route.is_open()), None)):
        if refusal := next(filter(None, (route.refusal for route in routes)), None):
            raise InputError(refusal)
        if not has_told:
            tried = "; ".join(f"{route}: {route.obstacle}" for route in routes)
            tell(f"waiting for the server at {routes[0].address} ({tried})")
            has_told = True
        time.sleep(4 * POLL_SECONDS)
    tell(f"reached the server {route}")
    return route


def _has_work(folder: Path, config: Config, plan: Plan) -> bool:
    init = Path(config.init) if config.init else None
    state = prepare(folder, plan, list(config.sites), lambda: initial_weights(init))
    if state.is_finished:
        tell(f"the run in {folder} is finished")
    elif done := state.request.exchange:
        tell(f"resuming after exchange {done} of {plan.n_exchanges}")
    else:
        tell(f"starting the server for {len(config.sites)} sites")
    return not state.is_finished


@contextmanager
def _saying_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if done := read_state(folder).request.exchange:
            raise InputError(f"{error}. The same command resumes after exchange {done}") from error
        raise
