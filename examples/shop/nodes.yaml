# A control plane, four workers in two zones (one of them cordoned), and a pool for batch work.
apiVersion: v1
kind: Node
metadata:
  name: control-1
  labels:
    kubernetes.io/hostname: control-1
    topology.kubernetes.io/zone: eu-1a
    node-role.kubernetes.io/control-plane: ""
spec:
  taints:
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
status:
  allocatable: {cpu: 4, memory: 8Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-1
  labels:
    kubernetes.io/hostname: worker-1
    topology.kubernetes.io/zone: eu-1a
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-2
  labels:
    kubernetes.io/hostname: worker-2
    topology.kubernetes.io/zone: eu-1a
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-3
  labels:
    kubernetes.io/hostname: worker-3
    topology.kubernetes.io/zone: eu-1b
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: worker-4
  labels:
    kubernetes.io/hostname: worker-4
    topology.kubernetes.io/zone: eu-1b
spec:
  unschedulable: true
status:
  allocatable: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: batch-1
  labels:
    kubernetes.io/hostname: batch-1
    topology.kubernetes.io/zone: eu-1a
    pool: batch
spec:
  taints:
  - {key: dedicated, value: batch, effect: NoSchedule}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: batch-2
  labels:
    kubernetes.io/hostname: batch-2
    topology.kubernetes.io/zone: eu-1b
    pool: batch
spec:
  taints:
  - {key: dedicated, value: batch, effect: NoSchedule}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
