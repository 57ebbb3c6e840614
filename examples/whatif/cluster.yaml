# Four nodes in two zones and what runs on them, as a dump would show it.
apiVersion: v1
kind: Node
metadata:
  name: node-a1
  labels: {kubernetes.io/hostname: node-a1, topology.kubernetes.io/zone: eu-1a}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-a2
  labels: {kubernetes.io/hostname: node-a2, topology.kubernetes.io/zone: eu-1a}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-b1
  labels: {kubernetes.io/hostname: node-b1, topology.kubernetes.io/zone: eu-1b}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-b2
  labels: {kubernetes.io/hostname: node-b2, topology.kubernetes.io/zone: eu-1b}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs, namespace: shop}
spec:
  selector:
    matchLabels: {app: logs}
  template:
    metadata:
      labels: {app: logs}
    spec:
      containers: [{name: main, image: logs, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-a1
  namespace: shop
  labels: {app: logs}
  ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
spec:
  nodeName: node-a1
  containers: [{name: main, image: logs, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-a2
  namespace: shop
  labels: {app: logs}
  ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
spec:
  nodeName: node-a2
  containers: [{name: main, image: logs, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-b1
  namespace: shop
  labels: {app: logs}
  ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
spec:
  nodeName: node-b1
  containers: [{name: main, image: logs, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-b2
  namespace: shop
  labels: {app: logs}
  ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, controller: true}]
spec:
  nodeName: node-b2
  containers: [{name: main, image: logs, resources: {requests: {cpu: 500m, memory: 512Mi}}}]
status: {phase: Running}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers: [{name: main, image: db, resources: {requests: {cpu: 3, memory: 12Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: shop
  labels: {app: db}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]
spec:
  nodeName: node-a1
  containers: [{name: main, image: db, resources: {requests: {cpu: 3, memory: 12Gi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-1
  namespace: shop
  labels: {app: db}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]
spec:
  nodeName: node-b1
  containers: [{name: main, image: db, resources: {requests: {cpu: 3, memory: 12Gi}}}]
status: {phase: Running}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db, namespace: shop}
spec:
  minAvailable: 2
  selector:
    matchLabels: {app: db}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache, namespace: shop}
spec:
  replicas: 2
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      containers: [{name: main, image: cache, resources: {requests: {cpu: 2, memory: 8Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: cache-0
  namespace: shop
  labels: {app: cache}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: cache, controller: true}]
spec:
  nodeName: node-a2
  containers: [{name: main, image: cache, resources: {requests: {cpu: 2, memory: 8Gi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: cache-1
  namespace: shop
  labels: {app: cache}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: cache, controller: true}]
spec:
  nodeName: node-b2
  containers: [{name: main, image: cache, resources: {requests: {cpu: 2, memory: 8Gi}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: debug
  namespace: shop
  labels: {app: debug}
spec:
  nodeName: node-b2
  containers: [{name: main, image: debug, resources: {requests: {cpu: 100m, memory: 64Mi}}}]
status: {phase: Running}
