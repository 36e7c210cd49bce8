# Set the image and your ClickHouse below, and run `kubectl apply -k deploy`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - daemonset.yaml
  - serve.yaml
images:
  - {name: profiler, newName: profiler, newTag: 0.1.0}
# Any option of `run` or `serve` can be set here. A password goes in a Secret named `profiler`, under
# the key PROFILER_CLICKHOUSE_PASSWORD.
configMapGenerator:
  - name: profiler
    namespace: profiler
    literals:
      - PROFILER_CLICKHOUSE=http://clickhouse:8123
      - PROFILER_KEEP_LABEL=app.kubernetes.io/name,app.kubernetes.io/version
