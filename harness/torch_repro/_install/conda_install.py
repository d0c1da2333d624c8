"""A program that installs the conda packages in a JSON request, and prints their download size."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import GatewayError, InstallerError, InvalidChannelError, SolverError

_IMAGE_SYSTEM = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}


async def install(request: dict[str, Any]) -> int:
    config = rattler.Config.from_toml('tls-root-certs = "system"')
    config.set("concurrency.downloads", "1")  # unpacking one package may take 130 MB
    for scheme, proxy in request["proxies"].items():
        config.set(f"proxy-config.{scheme}", proxy)
    client = rattler.Client.from_config(config, max_retries=1, user_agent="torch-repro")

    if request["machine"]:
        subdir = rattler.Subdir("linux-64" if request["machine"] == "x86_64" else "linux-aarch64")
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in _IMAGE_SYSTEM.items()
        ]
    else:
        subdir = rattler.Subdir.current()
        system = [package.into_generic() for package in rattler.VirtualPackage.detect()]

    records = await rattler.solve(
        [request["channel"]],
        request["specs"],
        gateway=rattler.Gateway(cache_dir=Path(request["repodata"]), client=client),
        platforms=[subdir, "noarch"],
        virtual_packages=system,
    )
    await rattler.install(
        records,
        request["prefix"],
        cache_dir=Path(request["downloads"]),
        platform=subdir,
        client=client,
        config=config,
        show_progress=False,
        alternative_target_prefix=request["final_prefix"],
    )
    return sum(record.size or 0 for record in records)


def main() -> int:
    try:
        print(asyncio.run(install(json.load(sys.stdin))), flush=True)
    except (GatewayError, InstallerError, InvalidChannelError, SolverError) as error:
        print(str(error).partition("\n")[0], file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads may crash an interpreter that is shutting down
