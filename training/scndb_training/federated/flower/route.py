"""A site's way to the server: through the HTTP proxy that its system names, or directly."""

import ssl
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import httpx

from napari_scndb.errors import InputError, describe

_TIMEOUT_SECONDS = 10


class Route:
    def __init__(self, address: str, certificate: Path, proxy: str | None) -> None:
        self.address, self.proxy, self.obstacle = address, proxy, ""
        try:
            self._client = httpx.Client(
                verify=ssl.create_default_context(cafile=certificate),
                proxy=proxy,
                trust_env=False,
                timeout=_TIMEOUT_SECONDS,
            )
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            # The setting is not shown, as it may hold a password.
            raise InputError("HTTPS_PROXY must be of the form http://HOST:PORT") from error

    def __str__(self) -> str:
        if not self.proxy:
            return "directly"
        return f"through the proxy {httpx.URL(self.proxy).netloc.decode()}"

    @property
    def variables(self) -> dict[str, str]:
        """The environment that sends Flower this way."""
        if not self.proxy:
            return {}
        return {"https_proxy": self.proxy, "no_proxy": "", "NO_PROXY": ""}

    def is_open(self) -> bool:
        """Any answer from the holder of the certificate counts. If none comes, see ``obstacle``."""
        try:
            self._client.head(f"https://{self.address}/")
        except httpx.HTTPError as error:
            self.obstacle = describe(error)
            return False
        return True

    @property
    def refusal(self) -> str | None:
        """Why waiting would not help."""
        if "CERTIFICATE_VERIFY_FAILED" in self.obstacle:
            inspects = ", or the proxy inspects TLS" if self.proxy else ""
            return f"the server's certificate is another, or does not cover its name{inspects}"
        if self.obstacle.startswith("ProxyError: 4"):
            return (
                f"the way to {self.address} {self} is refused ({self.obstacle}); it may need a "
                "user and password in HTTPS_PROXY, or allow port 443 only"
            )
        return None


def routes_to(address: str, certificate: Path) -> list[Route]:
    """In the order in which to try them."""
    proxy = None if proxy_bypass(address) else getproxies().get("https")
    if not proxy:
        return [Route(address, certificate, None)]
    url = proxy if "://" in proxy else f"http://{proxy}"
    return [Route(address, certificate, way) for way in (url, None)]
