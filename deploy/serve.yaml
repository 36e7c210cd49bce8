# Answers for all nodes, from ClickHouse. kustomization.yaml has its settings. Profiles are served only
# on the pod's loopback, for `kubectl exec` and `kubectl port-forward`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: profiler-serve
  namespace: profiler
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profiler-serve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profiler-serve
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7099"
    spec:
      automountServiceAccountToken: false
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
      containers:
        - name: profiler
          image: profiler:0.1.0
          command: [profiler, serve]
          env:
            - name: PROFILER_METRICS
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          envFrom:
            - configMapRef: {name: profiler}
            - secretRef: {name: profiler, optional: true}
          ports:
            - {name: metrics, containerPort: 7099}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: socket, mountPath: /run/profiler}
            - {name: debug-files, mountPath: /tmp}
      volumes:
        - name: socket
          emptyDir: {medium: Memory}
        - name: debug-files
          emptyDir: {}
