#!/bin/sh
# Starts a cluster of one node, with the images in `images.tar`, and writes `admin.conf`.
# Run it only inside sandbox.sh: it changes the network, and its kubelet lets anyone in.
set -eu
[ "$(hostname)" = node1 ]
export KUBECONFIG="$PWD/admin.conf"
mkdir cluster
cd cluster

start() {
    "$@" >"$1.log" 2>&1 </dev/null &
}

wait_until() {
    for _ in $(seq 240); do
        if "$@" >/dev/null 2>&1; then return; fi
        sleep 0.5
    done
    echo "timed out: $*" >&2
    tail -n 20 ./*.log >&2
    exit 1
}

# The kubelet writes these whatever it is told, so it gets plain files in their place.
for file in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat /proc/sys/$file >"${file##*/}"
    mount --bind "${file##*/}" /proc/sys/$file
done

# With no kube-proxy, the API server listens on the address and port of its Service itself.
busybox ip addr add 10.99.0.1/32 dev lo
busybox ip addr add 10.96.0.1/32 dev lo
mkdir -p /etc/cni/net.d
cat >/etc/cni/net.d/10.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.98.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "pause:1"
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failSwapOn: false
failCgroupV1: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100
END

openssl genrsa -out accounts.key 2048
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
kubectl config set-cluster test --server https://127.0.0.1 --insecure-skip-tls-verify
kubectl config set-credentials admin --token "$token"
kubectl config set-context test --cluster test --user admin
kubectl config use-context test

start containerd --config containerd.toml
start etcd --data-dir etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --secure-port 443 \
    --advertise-address 10.99.0.1 --service-cluster-ip-range 10.96.0.0/24 \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-account-issuer https://test \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --kubelet-preferred-address-types InternalIP
wait_until ctr version
ctr -n k8s.io images import ../images.tar
wait_until kubectl get --raw /readyz
start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --root-ca-file certs/apiserver.crt
start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
start kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip 10.99.0.1
wait_until kubectl wait --for condition=Ready --timeout 1s node/node1
wait_until kubectl get serviceaccount default
