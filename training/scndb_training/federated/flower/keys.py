"""The server's certificate and the sites' keys."""

import datetime
import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from napari_scndb.errors import InputError
from napari_scndb.io.atomic import write_atomically
from napari_scndb.io.reading import reading
from scndb_training.federated.flower.processes import LOOPBACK

CERTIFICATE, PRIVATE_KEY = "certificate.pem", "private-key.pem"
_VALIDITY = datetime.timedelta(days=730)


def public_key_file(private: Path) -> Path:
    return private.with_name(f"{private.name}.pub")


def write_site_key(path: Path) -> None:
    for file in (path, public_key_file(path)):
        if file.exists():
            raise InputError(f"{file} exists; a key is never replaced")
    key, ssh = ec.generate_private_key(ec.SECP384R1()), serialization.Encoding.OpenSSH
    with write_atomically(public_key_file(path), overwrite=False) as draft:
        draft.write_bytes(key.public_key().public_bytes(ssh, serialization.PublicFormat.OpenSSH))
    with write_atomically(path, overwrite=False, private=True) as draft:
        _write_private(draft, key, serialization.PrivateFormat.OpenSSH)


def read_public_key(path: Path) -> bytes:
    """The key's bare line, however a mail program or an editor has saved it."""
    _require(path)
    with reading(path, "the .pub file of scndb-train federation key"):
        line = " ".join(path.read_text("utf-8-sig").split()[:2]).encode()
        if not isinstance(serialization.load_ssh_public_key(line), ec.EllipticCurvePublicKey):
            raise ValueError("no elliptic-curve key")
    return line


def check_site_files(key: Path, certificate: Path) -> None:
    _require(key)
    with reading(key, "the private key of scndb-train federation key"):
        serialization.load_ssh_private_key(key.read_bytes(), None)
    _require(certificate)
    with reading(certificate, f"the server's {CERTIFICATE}"):
        x509.load_pem_x509_certificate(certificate.read_bytes())


def server_credentials(server_folder: Path, host: str) -> Path:
    """The folder with this host's self-signed certificate and its key, made on first use."""
    folder = server_folder / "tls" / host
    if folder.exists():
        return folder
    key, now = ec.generate_private_key(ec.SECP384R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "napari-scndb federation")])
    # The proxy and Flower's own helpers reach the SuperLink on loopback.
    covered = [_alternative_name(each) for each in dict.fromkeys([host, "localhost", LOOPBACK])]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + _VALIDITY)
        .add_extension(x509.SubjectAlternativeName(covered), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA384())
    )
    with write_atomically(folder, overwrite=False) as draft:
        draft.mkdir()
        (draft / CERTIFICATE).write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        _write_private(draft / PRIVATE_KEY, key, serialization.PrivateFormat.PKCS8)
    return folder


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _write_private(
    path: Path, key: ec.EllipticCurvePrivateKey, layout: serialization.PrivateFormat
) -> None:
    path.touch(mode=0o600)
    pem = key.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption())
    path.write_bytes(pem)


def _require(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
