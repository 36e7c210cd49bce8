# A workload of each kind, and a pod whose name only looks like one of a Deployment.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: checkout}
    spec:
      selector: {matchLabels: {app.kubernetes.io/name: till}}
      template:
        metadata: {labels: {app.kubernetes.io/name: till, unlisted: secret}}
        spec:
          terminationGracePeriodSeconds: 1
          containers: [{name: app, image: "shop:1"}]
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      selector: {matchLabels: {role: db}}
      template:
        metadata: {labels: {role: db}}
        spec:
          containers: &quiet [{name: app, image: "shop:1", command: [/app, "900", "5", "2000"]}]
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: agent}
    spec:
      selector: {matchLabels: {role: agent}}
      template:
        metadata: {labels: {role: agent}}
        spec: {containers: *quiet}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: migrate}
    spec:
      template:
        spec: {restartPolicy: Never, containers: *quiet}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {name: report}
    spec:
      schedule: "* * * * *"
      concurrencyPolicy: Forbid
      jobTemplate:
        spec:
          template:
            spec: {restartPolicy: Never, containers: *quiet}
  - apiVersion: v1
    kind: Pod
    metadata: {name: checkout-5d9f7c6b8d-x7k2p}
    spec: {containers: *quiet}
