#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a test VM. Each part of its output starts with "=== NAME".
/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
export PATH=/usr/bin:/bin

profile() {
    name=$1
    shift
    profiler record --frequency 199 -o /tmp/out.folded "$@" >/tmp/log 2>&1
    echo "=== $name"
    cat /tmp/out.folded
    echo "=== $name log"
    cat /tmp/log
    rm -f /tmp/out.folded
}

profile split -- split 6 30
profile syscall -- shapes in_syscall 1
profile hole -- shapes over_hole 1
profile go -- deep
profile naps --thread-time -- split 3 5 150

waits deadlock 600 >/dev/null &
deadlocked=$!
sleep 1
profile deadlock --thread-time --duration 1s --pid "$deadlocked"
# The clock jumps an hour ahead, and then two back.
profiler run --thread-time --pid "$deadlocked" --data-dir /tmp/data --socket /tmp/socket --http off 2>/dev/null &
until [ -S /tmp/socket ] || ! kill -0 $!; do sleep 1; done
sleep 12
for step in 3600 -7200; do
    date -s "@$(($(date +%s) + step))" >/dev/null
    sleep 4
    echo "=== step $step"
    profiler ps --thread-time --socket /tmp/socket --last 50m --json 2>/dev/null
done
kill $!
kill "$deadlocked"
profile ping-pong --thread-time -- taskset 1 waits ping_pong 2

# Making and destroying network namespaces keeps kernel threads busy.
while :; do /usr/bin/unshare --net true; done &
profile kernel-threads --duration 3s --name 'kworker*'
kill $!

scope=/sys/fs/cgroup/docker-$(printf '%064d' 7).scope
mkdir "$scope"
sh -c "echo \$\$ >$scope/cgroup.procs; exec /usr/bin/unshare --kill-child --pid shapes plain 600" &
profile container --duration 2s --container 0000 --pid 1
kill -KILL $!

echo "=== doctor"
profiler doctor

echo 3 >/proc/sys/kernel/perf_event_paranoid
echo "=== paranoid"
/usr/bin/setpriv --bounding-set -all,+bpf,+perfmon profiler doctor
echo 2 >/proc/sys/kernel/perf_event_paranoid

echo 2 >/proc/sys/kernel/kptr_restrict
profile hidden -- shapes in_syscall 1

mount -t securityfs securityfs /sys/kernel/security
# Like Docker's default profile, this allows all but to read processes outside it.
apparmor_parser --quiet --add <<END
profile container flags=(attach_disconnected) {
    file, capability, network, signal,
    ptrace peer=container,
}
END
confined() {
    sh -c 'echo "exec container" >/proc/self/attr/apparmor/exec; exec "$@"' - "$@"
}
echo "=== apparmor"
confined profiler doctor
echo "=== apparmor log"
confined profiler record --duration 100ms -o /tmp/out.folded

echo confidentiality >/sys/kernel/security/lockdown
echo "=== lockdown"
profiler doctor
umount /sys/kernel/security
echo "=== unlisted lockdown"
profiler doctor

echo "=== end"
reboot -f
