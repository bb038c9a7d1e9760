#!/bin/sh
# Starts three MariaDB servers and a router, runs tour.sql, and opens a shell on the router.
set -eu
cd "$(dirname "$0")/../.."
make shunt lab
exec /usr/bin/python3 -B -m lab.shards_preview
