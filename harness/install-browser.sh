#!/bin/sh
# Provides a Chromium for the browser tests: the system's if it can, else Playwright's own.
set -eu
if [ -n "${TRAJECTA_CHROMIUM:-}" ] || command -v chromium-headless-shell >/dev/null || command -v chromium >/dev/null; then
    exit 0
fi
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium-headless-shell fonts-liberation >/dev/null
else
    "$1/playwright" install chromium
fi
