# A release that has not been applied yet.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 4
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: DoNotSchedule
        labelSelector:
          matchLabels: {app: web}
      containers:
      - name: web
        image: registry.example/web:2
        resources:
          requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: thumbnails, namespace: batch}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {pool: batch}
      tolerations:
      - {key: dedicated, value: batch, effect: NoSchedule}
      containers:
      - name: resize
        image: registry.example/thumbnails:2
        resources:
          requests: {cpu: 2, memory: 2Gi}
