"""conda.py's program. It reads an order as JSON, and prints the packages that it found.

With a `prefix` it solves and installs the specs. Without one it lists the packages that match.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler import exceptions


async def carry_out(order: dict[str, Any]) -> list[rattler.RepoDataRecord]:
    config = rattler.Config.from_toml('tls-root-certs = "system"')
    config.set("concurrency.downloads", "1")  # unpacking one package may take 130 MB
    for scheme, proxy in order["proxies"].items():
        config.set(f"proxy-config.{scheme}", proxy)
    client = rattler.Client.from_config(config, max_retries=1, user_agent="torch-repro")
    gateway = rattler.Gateway(cache_dir=Path(order["repodata"]), client=client)
    subdir = rattler.Subdir.current()
    if "prefix" not in order:
        query = gateway.query([order["channel"]], [subdir], order["specs"], recursive=False)
        found = await asyncio.wait_for(query, order["seconds"])
        return [record for records in found for record in records]

    system = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    if order["image"]:
        build = rattler.BuildString("0")
        subdir = rattler.Subdir("linux-64" if order["image"] == "x86_64" else "linux-aarch64")
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), build
            )
            for name, version in (("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28"))
        ]
    records = await rattler.solve(
        [order["channel"]],
        order["specs"],
        gateway=gateway,
        platforms=[subdir, "noarch"],
        virtual_packages=system,
        constraints=order["constraints"],
    )
    del gateway
    await rattler.install(
        records,
        order["prefix"],
        cache_dir=Path(order["packages"]),
        platform=subdir,
        client=client,
        config=config,
        show_progress=False,
        alternative_target_prefix=order["place"],
    )
    return records


def main() -> int:
    try:
        records = asyncio.run(carry_out(json.load(sys.stdin)))
    except (
        exceptions.GatewayError,
        exceptions.InstallerError,
        exceptions.InvalidChannelError,
        exceptions.SolverError,
        TimeoutError,
    ) as error:
        said = str(error).partition("\n")[0] or "the channel did not answer in time"
        print(said, file=sys.stderr, flush=True)
        return 1
    packages = [
        {"filename": r.file_name, "version": r.version, "build": r.build, "size": r.size or 0}
        for r in records
    ]
    print(json.dumps(packages, default=str), flush=True)
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads may crash an interpreter that is shutting down
