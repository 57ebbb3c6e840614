# What runs already, as a dump would show it.
apiVersion: v1
kind: Pod
metadata: {name: postgres, namespace: shop, labels: {app: postgres}}
spec:
  nodeName: worker-1
  containers:
  - name: postgres
    image: registry.example/postgres:1
    resources:
      requests: {cpu: 2500m, memory: 10Gi}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: redis, namespace: shop, labels: {app: redis}}
spec:
  nodeName: worker-2
  containers:
  - name: redis
    image: registry.example/redis:1
    resources:
      requests: {cpu: 1, memory: 6Gi}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: checkout, namespace: shop, labels: {app: checkout}}
spec:
  nodeName: worker-2
  containers:
  - name: checkout
    image: registry.example/checkout:1
    resources:
      requests: {cpu: 1, memory: 2Gi}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: catalog, namespace: shop, labels: {app: catalog}}
spec:
  nodeName: worker-3
  containers:
  - name: catalog
    image: registry.example/catalog:1
    resources:
      requests: {cpu: 1500m, memory: 3Gi}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: sales-report, namespace: batch, labels: {app: report}}
spec:
  nodeName: batch-1
  tolerations:
  - {key: dedicated, value: batch, effect: NoSchedule}
  containers:
  - name: report
    image: registry.example/report:1
    resources:
      requests: {cpu: 6, memory: 12Gi}
status: {phase: Running}
