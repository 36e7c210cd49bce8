#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a test VM whose third CPU is offline. Each part of its output starts with "=== NAME".
/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
cd /tmp || exit

group=/sys/fs/cgroup/limited
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir $group
echo 128M >$group/memory.max
limited() { sh -c "echo \$\$ >$group/cgroup.procs; exec $*"; }

# An emulated daemon that sampled itself and its clients too could fall behind.
names="--name returned --name new --name woken --name shapes"
limited profiler run --frequency 199 --attach none "$names" --data-dir data --socket socket --http off 2>log &
until [ -S socket ] || ! kill -0 $!; do sleep 1; done
daemon=$(pidof profiler)

ask() {
    echo "=== $1"
    shift
    profiler "$@" --socket socket 2>&1
}

# The daemon is stopped meanwhile, so only the CPU's side-band records can tell it what ran.
run_unseen() {
    cp /bin/shapes "$1"
    from=$(date +%s)
    kill -STOP "$daemon"
    taskset -c "$2" "./$1" plain 0.5
    kill -CONT "$daemon"
    profiler export --socket socket --name "$1" --from "$from" --to $(($(date +%s) + 1)) -o out.folded 2>>log
    echo "=== $1"
    cat out.folded
    rm -f out.folded
}

online() { echo "$2" >"/sys/devices/system/cpu/cpu$1/online"; }

# Too quickly to be seen offline.
kill -STOP "$daemon"
online 1 0
online 1 1
kill -CONT "$daemon"
sleep 2
run_unseen returned 1

ask before status --json
kill -STOP "$daemon"
online 2 1
taskset -c 2 shapes plain 1
kill -CONT "$daemon"
sleep 2
ask after status --json
run_unseen new 2

awake=$(date +%s)
echo +7 >/sys/class/rtc/rtc0/wakealarm
echo mem >/sys/power/state
sleep 2
run_unseen woken 1
ask gap top --from "$awake"

ask roomy status --json
limited dd if=/dev/zero of=ballast bs=1M count=$((118 - $(cat $group/memory.current) / 1048576)) 2>/dev/null
shapes plain 2
rm ballast
ask short status --json

echo "=== log"
cat log
echo "=== end"
reboot -f
