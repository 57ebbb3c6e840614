apiVersion: v1
kind: Pod
metadata: {name: alert}
spec:
  priorityClassName: urgent
  nodeSelector: {kubernetes.io/hostname: node-2}
  containers: [{name: main, image: alert, resources: {requests: {cpu: 5}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web, resources: {requests: {cpu: 9}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: classless}
spec:
  selector: {matchLabels: {app: classless}}
  template:
    metadata: {labels: {app: classless}}
    spec:
      priorityClassName: absent
      containers: [{name: main, image: classless}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        spec: {restartPolicy: Never, containers: [{name: main, image: nightly}]}
