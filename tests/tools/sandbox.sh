#!/bin/sh
# A machine of its own for a container system: namespaces, cgroups and folders that leave the host's alone.
# It runs in a test's folder, and keeps its files in `sandbox` there.
#
# usage: sandbox.sh start LAYER   lays LAYER's usr and etc over the host's, prints a line, and runs until killed
#        sandbox.sh enter LINE    runs a line of shell inside
#        sandbox.sh clean         removes the cgroups, once it has been killed
set -eu
state=$PWD/sandbox
top=/sys/fs/cgroup

is_v2() { [ -e $top/cgroup.controllers ]; }

make_cgroups() {
    name=profiler-test-$$
    if is_v2; then
        echo "$top/$name"
    else
        while IFS=: read -r _ controllers path; do
            folder=${controllers#name=}
            [ ! -d "$top/${folder:-unified}" ] || echo "$top/${folder:-unified}${path%/}/$name"
        done </proc/self/cgroup
    fi >"$state/cgroups"
    while read -r group; do
        mkdir "$group"
        for file in cpuset.cpus cpuset.mems; do
            is_v2 || [ ! -e "$group/$file" ] || cat "$group/../$file" >"$group/$file"
        done
    done <"$state/cgroups"
}

join_cgroups() {
    while read -r group; do
        [ ! -d "$group/init" ] || group=$group/init
        echo $$ >"$group/cgroup.procs"
    done <"$state/cgroups"
}

mount_cgroups() {
    if is_v2; then version=2; else version=1; fi
    umount -R $top
    mount -t sysfs sysfs /sys
    if [ $version = 2 ]; then
        mount -t cgroup2 cgroup2 $top
        # A cgroup that hands out controllers may hold no process itself.
        mkdir $top/init
        xargs -n 1 <$top/cgroup.procs | while read -r pid; do
            echo "$pid" >$top/init/cgroup.procs || true
        done
        return
    fi
    mount -t tmpfs -o mode=755 tmpfs $top
    while IFS=: read -r _ controllers _; do
        folder=${controllers#name=}
        folder=$top/${folder:-unified}
        mkdir "$folder"
        case $controllers in
        '') mount -t cgroup2 cgroup2 "$folder" ;;
        name=*) mount -t cgroup -o "none,$controllers" cgroup "$folder" ;;
        *) mount -t cgroup -o "$controllers" cgroup "$folder" ;;
        esac
    done </proc/self/cgroup
}

set_up() {
    mount --make-rshared /
    busybox ip link set lo up
    mount_cgroups
    mount -t tmpfs -o mode=755 tmpfs /run
    for folder in usr etc; do
        mkdir -p "$state/$folder/upper" "$state/$folder/work"
        mount -t overlay overlay /$folder \
            -o "lowerdir=$1/$folder:/$folder,upperdir=$state/$folder/upper,workdir=$state/$folder/work"
    done
    for folder in var/lib var/log var/cache var/tmp; do
        mkdir -p "$state/$folder"
        mount --bind "$state/$folder" /$folder
    done
    chmod 1777 /var/tmp
    hostname node1
    echo node1 >/etc/hostname
    echo ready
    exec tini -- sleep infinity
}

case $1 in
start)
    mkdir "$state"
    echo $$ >"$state/pid"
    make_cgroups
    join_cgroups
    exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc "$0" set-up "$2"
    ;;
set-up)
    set_up "$2"
    ;;
enter)
    join_cgroups
    pid=$(cat "$state/pid")
    exec nsenter --target "$pid" --net --mount --uts --ipc --cgroup --pid="/proc/$pid/ns/pid_for_children" \
        sh -ec "cd '$PWD'; PATH=$PWD/bin:/usr/bin:/usr/sbin:\$PATH; $2"
    ;;
clean)
    while read -r group; do
        [ ! -d "$group" ] || find "$group" -depth -type d -delete
    done <"$state/cgroups"
    ;;
esac
