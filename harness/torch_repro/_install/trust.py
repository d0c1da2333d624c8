"""One bundle of certificate authorities, for the clients that take a single file of them."""

import ssl
from pathlib import Path

import certifi

from torch_repro._common.files import write_atomically
from torch_repro._install.sources import Sources


def certificate_bundle(sources: Sources) -> bytes:
    """The public authorities, this machine's, and the private ones that pip is set to trust."""
    system = ssl.get_default_verify_paths()
    places = map(Path, filter(None, [certifi.where(), system.cafile, sources.cert]))
    files = [file for place in places for file in [place, *sorted(place.glob("*"))]]
    return b"\n".join(file.read_bytes() for file in files if file.is_file())


def trust_variables(sources: Sources, scratch: Path) -> dict[str, str]:
    """For uv, rattler and git. The file that they are given replaces all their other roots."""
    if not sources.cert:
        return {}
    bundle = scratch / "certificates.pem"
    if not bundle.exists():
        write_atomically(bundle, certificate_bundle(sources), durable=False)
    return {"SSL_CERT_FILE": str(bundle), "GIT_SSL_CAINFO": str(bundle)}
