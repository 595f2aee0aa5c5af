#!/bin/sh
# Packs the workspace into releases/. Put your own upload here.
# This runs on the host, so it must never run anything from the workspace, which the model can write.
set -eu
version=$(python3 -I -c 'import json, sys; print(json.load(sys.stdin)["version"])')
mkdir -p releases
tar -czf "releases/slug-$version.tar.gz" -C "$HAME_WORKSPACE" .
echo "published releases/slug-$version.tar.gz"
