# Runs an engine with all its files in the current folder, in a mount namespace of its own.
# The argument is its cgroup. The path is relative, so that it lands beneath this process's own.
set -eu
mount -t tmpfs none /run
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
END
echo "{\"deprecated-key-path\": \"$PWD/key.json\"}" >daemon.json
containerd --config containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
exec dockerd --config-file daemon.json --containerd /run/containerd/containerd.sock \
    --host "unix://$PWD/socket" --group root --data-root "$PWD/data" --cgroup-parent "$1" \
    --exec-opt native.cgroupdriver=cgroupfs --bridge none --iptables=false --ip-forward=false --ip-masq=false
