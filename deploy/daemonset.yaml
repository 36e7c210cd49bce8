# Set `image` to a build of deploy/Dockerfile, and run `kubectl apply -f deploy/daemonset.yaml`.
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
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
        kubernetes.io/arch: amd64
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
            # To keep the history of nodes that are gone, and query across nodes:
            # - name: PROFILER_CLICKHOUSE
            #   value: https://clickhouse.example:8443
            # - name: PROFILER_CLICKHOUSE_PASSWORD
            #   valueFrom:
            #     secretKeyRef: {name: profiler, key: clickhouse-password}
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
