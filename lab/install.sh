#!/bin/sh
# Installs the Debian 12 packages that are missing: install.sh build|package|lab|test|thorough
# They are listed in packages/. None of them starts a service.
set -eu

if [ "$1" = lab ] && ! node -e 'process.exit(+(parseInt(process.versions.node) < 26))'; then
  echo "The lab needs Node.js 26 or later in PATH, with npm." >&2
  exit 1
fi

packages=$(sed -n "s/^$1: //p" "$(dirname "$0")"/packages/*.txt)

missing=
for package in $packages; do
  case $package in
    default-jre-headless) command -v java > /dev/null && continue ;;
  esac
  dpkg-query -W -f '${Status}' "$package" 2> /dev/null | grep -q 'ok installed' ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing$missing"
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing \
  > /dev/null
