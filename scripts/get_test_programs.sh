#!/usr/bin/env bash
# Gets the programs that only the tests need, if they are not on PATH: Prometheus with promtool, and Chromium.
set -euo pipefail
bin=$(realpath "$1")
export PATH=$bin:$PATH
missing() { ! command -v "$1" > /dev/null; }

if missing apt-get; then
  if missing prometheus || missing promtool; then
    echo "Install Prometheus, with promtool, on PATH. The tests of the alert rules need it." >&2
    exit 1
  fi
elif [ "$(id -u)" = 0 ] && { missing prometheus || missing promtool || missing chromium; }; then
  apt-get update -qq
  if missing chromium; then
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium > /dev/null || true
  fi
fi

# Unpacked and not installed, which would start a server on every interface.
for program in prometheus promtool; do
  if missing $program; then
    mkdir -p "$bin/../debian"
    (cd "$bin/../debian" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" $program && dpkg -x ${program}_*.deb . && rm ./*.deb)
    ln -sf "$bin"/../debian/usr/bin/prom* "$bin"
  fi
done

if missing chromium; then
  playwright install chromium
fi
