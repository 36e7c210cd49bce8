#!/bin/sh
set -e
if [ "$1" = configure ] && command -v deb-systemd-helper >/dev/null; then
    # This is true on a first install, and false once an administrator has disabled the service.
    if deb-systemd-helper --quiet was-enabled profiler.service; then
        deb-systemd-helper enable profiler.service >/dev/null
    else
        deb-systemd-helper update-state profiler.service >/dev/null
    fi
    if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
        systemctl daemon-reload
        # A kernel that cannot sample must not leave the package half installed.
        deb-systemd-invoke restart profiler.service || true
    fi
fi
