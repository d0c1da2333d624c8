"""Programs from conda-forge, for machines that reach package registries and nothing else."""

import asyncio
import os
from pathlib import Path

from harness.core.errors import NetworkError
from harness.packages.sources import Sources, redact


def install_from_conda_forge(
    sources: Sources, specs: list[str], prefix: Path, scratch: Path
) -> int:
    """Install packages under `prefix`, and return the bytes that they took to download."""
    import rattler  # slow to import, and seldom needed
    from rattler import exceptions

    if sources.offline:
        raise NetworkError("uv is set to work offline.")
    config = rattler.Config.from_toml('tls-root-certs = "system"')
    for scheme, proxy in sources.proxies.items():
        config.set(f"proxy-config.{scheme}", proxy)
    client = rattler.Client.from_config(config, max_retries=1, user_agent="torch-repro")

    async def install() -> int:
        records = await rattler.solve(
            [os.environ.get("TORCH_REPRO_CONDA_CHANNEL") or "conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=scratch / "repodata", client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=scratch / "packages", client=client, show_progress=False
        )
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
