# The daemon on each node. kustomization.yaml adds `serve`. Without ClickHouse, set `image` here to a
# build of deploy/Dockerfile, and run `kubectl apply -f deploy/daemonset.yaml`.
apiVersion: v1
kind: Namespace
metadata:
  name: profiler
  labels:
    # The stricter levels forbid hostPID and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profiler
  namespace: profiler
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profiler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profiler
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7099"
    spec:
      hostPID: true
      serviceAccountName: profiler
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: kubernetes.io/arch
                    operator: In
                    values: [amd64, arm64]
      tolerations:
        - operator: Exists
      containers:
        - name: profiler
          image: profiler:0.1.0
          command: [profiler, run]
          env:
            - name: PROFILER_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: PROFILER_KUBERNETES_API
              value: in-cluster
            # Only the metrics are on the pod's address. The page stays on its loopback.
            - name: PROFILER_METRICS
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          envFrom:
            - configMapRef: {name: profiler, optional: true}
            - secretRef: {name: profiler, optional: true}
          ports:
            - {name: metrics, containerPort: 7099}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_OVERRIDE, CHECKPOINT_RESTORE, SYSLOG, SYS_NICE]
            seccompProfile:
              type: RuntimeDefault
            # The default profile forbids reading other processes. This field needs Kubernetes 1.30.
            appArmorProfile:
              type: Unconfined
          # The request is its share of a busy node. With a limit on CPU, a burst would cost samples.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: history, mountPath: /var/lib/profiler}
            - {name: socket, mountPath: /run/profiler}
      volumes:
        - name: history
          hostPath: {path: /var/lib/profiler, type: DirectoryOrCreate}
        - name: socket
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: profiler
  namespace: profiler
---
# For the labels of pods. It can get an object whose name it knows, but list or watch none.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: profiler
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: profiler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: profiler}
subjects:
  - {kind: ServiceAccount, name: profiler, namespace: profiler}
