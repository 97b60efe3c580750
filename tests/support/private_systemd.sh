#!/bin/sh
# Run a journald and a `systemd --user` in new mount and cgroup namespaces.
# Usage: private_systemd.sh CGROUP, an empty cgroup: a manager adopts every process in its own.
set -eu

if [ $# -eq 1 ]; then
    echo $$ > "$1/cgroup.procs"
    exec unshare --mount --cgroup --propagation private sh "$0"
fi

mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/log
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /run/systemd/system /run/systemd/journal
if ! [ -s /etc/machine-id ]; then
    # Container images leave it empty, and the journal needs one.
    systemd-id128 new > /run/machine-id
    mount --bind /run/machine-id /etc/machine-id
fi

/usr/lib/systemd/systemd-journald &
until [ -S /run/systemd/journal/stdout ]; do
    kill -0 $!
    sleep 0.02
done

# The journal tells units apart by this path.
manager=/sys/fs/cgroup/user.slice/user-0.slice/user@0.service
mkdir -p $manager
echo $$ > $manager/cgroup.procs
exec /usr/lib/systemd/systemd --user
