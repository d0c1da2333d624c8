#!/usr/bin/env bash
# Make a base image without a registry: sudo images/debootstrap.sh NAME [DEBIAN_MIRROR]
set -euo pipefail
name=${1:?give the image a name}
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT

chmod 755 "$root"
debootstrap --variant=minbase bookworm "$root" "${@:2}" >/dev/null
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* \
    "$root"/usr/share/{doc,info,locale,man,zoneinfo/right}
tar -C "$root" -c . | docker import - "$name"
