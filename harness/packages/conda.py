"""Programs from conda-forge, for machines that reach package registries and nothing else."""

import asyncio
import os
import shutil
from pathlib import Path

from harness.core.errors import NetworkError
from harness.packages.files import Target
from harness.packages.sources import Sources, redact

# The first records the channel's address, login and all. The rest are thousands of small files.
_UNWANTED = ("conda-meta", "man", "share/man", "share/doc", "share/terminfo")


def install_from_conda_forge(
    sources: Sources, specs: list[str], prefix: Path, scratch: Path, image: Target | None = None
) -> int:
    """Install packages under `prefix`, and return the bytes that they took to download.

    With `image`, they are made to work at /opt/python on that target, and not here.
    """
    import rattler  # slow to import, and seldom needed
    from rattler import exceptions

    if sources.offline:
        raise NetworkError("uv is set to work offline.")
    config = rattler.Config.from_toml('tls-root-certs = "system"')
    for scheme, proxy in sources.proxies.items():
        config.set(f"proxy-config.{scheme}", proxy)
    client = rattler.Client.from_config(config, max_retries=1, user_agent="torch-repro")

    subdir = rattler.Subdir.current()
    system = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    if image:
        build = rattler.BuildString("0")
        subdir = rattler.Subdir("linux-64" if image.machine == "x86_64" else "linux-aarch64")
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), build
            )
            for name, version in (("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28"))
        ]

    async def install() -> int:
        records = await rattler.solve(
            [os.environ.get("TORCH_REPRO_CONDA_CHANNEL") or "conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=scratch / "repodata", client=client),
            platforms=[subdir, "noarch"],
            virtual_packages=system,
        )
        await rattler.install(
            records,
            prefix,
            cache_dir=scratch / "packages",
            platform=subdir,
            client=client,
            show_progress=False,
            alternative_target_prefix="/opt/python" if image else None,
        )
        for folder in _UNWANTED:
            shutil.rmtree(prefix / folder, ignore_errors=True)
        return sum(record.size or 0 for record in records)

    try:
        return asyncio.run(install())
    except (
        exceptions.GatewayError,
        exceptions.InstallerError,
        exceptions.InvalidChannelError,
        exceptions.SolverError,
    ) as error:
        raise NetworkError(redact(str(error)).partition("\n")[0]) from None
