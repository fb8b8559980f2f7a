"""A federation's TOML file: its plan, its sites and, for real sites, the server's address."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_scndb.errors import InputError
from napari_scndb.physics.masks import Mask
from scndb_training.recipes.settings import changed, read_toml

MAX_SITES = 64
# Names become folders beside the server's own.
_RESERVED_NAMES = ("server", "scans")


@dataclass(frozen=True)
class SiteConfig:
    data: str = ""
    """For ``federate``: the folder of its scans."""
    mask: str = "equispaced_fraction"
    """The kind of its mask, which only a run that release 0.2.0 began needs."""
    public_key: str = ""
    """For ``federation serve``: the file that the site sent."""

    def __post_init__(self) -> None:
        Mask(self.mask)


@dataclass(frozen=True)
class Config:
    plan: dict[str, Any] = field(default_factory=dict)
    """Settings of :class:`Plan`."""
    init: str = ""
    """The checkpoint to start from, if that is not the packaged one."""
    sites: dict[str, SiteConfig] = field(default_factory=dict)
    host: str = ""
    """The name or address by which sites reach the server."""
    port: int = 8443
    listen: str = ""
    """The proxy's own address, where that is not ``host``, as behind a router."""

    def __post_init__(self) -> None:
        for address in (self.host, self.listen):
            if not re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9.-]*)?", address):
                raise InputError(f"'{address}' is no host name or IPv4 address")
        if not 0 < self.port < 2**16:
            raise InputError(f"{self.port} is no port")


def check_site_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w-]{0,39}", name) or name.lower() in _RESERVED_NAMES:
        raise InputError(
            f"'{name}' cannot name a site: use up to 40 letters, digits, - and _, "
            f"and not {' or '.join(_RESERVED_NAMES)}"
        )


def read_config(path: Path, needed: str) -> Config:
    """Every site must have the setting ``needed``, a path that counts from the file's folder."""
    table = read_toml(path)
    try:
        listed = table.pop("sites", {})
        if not isinstance(listed, dict) or not all(isinstance(s, dict) for s in listed.values()):
            raise InputError("give each site a table, such as [sites.north]")
        if not 2 <= len(listed) <= MAX_SITES:
            raise InputError(f"a federation has 2 to {MAX_SITES} sites, not {len(listed)}")
        if len({name.casefold() for name in listed}) < len(listed):
            raise InputError("two sites' names differ only in case")
        sites = {}
        for name, settings in listed.items():
            check_site_name(name)
            site = changed(SiteConfig(), settings)
            if not (relative := getattr(site, needed)):
                raise InputError(f"site {name} needs {needed}")
            sites[name] = changed(site, {needed: _beside(path, relative)})
        config = changed(Config(sites=sites), table)
        return changed(config, {"init": config.init and _beside(path, config.init)})
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _beside(file: Path, name: str) -> str:
    return str((file.parent / Path(name).expanduser()).absolute())
