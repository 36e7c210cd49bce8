#!/bin/busybox sh
# shellcheck shell=sh
# The first process of the arm64 test VM. It runs /work/script, in which each call of `profile` or
# `show` prints a part that starts with "=== NAME".
/bin/busybox mkdir -p /proc /sys /dev /tmp /mnt /busybox
if [ ! -e /busybox/sh ]; then
    /bin/busybox --install -s /busybox
    export PATH=/work:/usr/bin:/usr/sbin:/bin:/busybox
    # A container cannot leave the kernel's first root, so a mount of it takes its place.
    mount --bind / /mnt
    cd /mnt || exit
    mount --move . /
    exec chroot . /init
fi
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
cd /work || exit

show() {
    echo "=== $1"
    shift
    "$@" 2>&1
}

profile() {
    name=$1
    shift
    profiler record --frequency 199 -o /tmp/out.folded "$@" >/tmp/log 2>&1
    show "$name" cat /tmp/out.folded
    show "$name log" cat /tmp/log
    rm -f /tmp/out.folded
}

show processor grep -m 1 Features /proc/cpuinfo
# shellcheck source=/dev/null
. ./script
echo "=== end"
reboot -f
