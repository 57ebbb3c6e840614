# Four nodes with 8 GPUs each, as a dump would show them: small pods on each, and a large one waiting.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {kubernetes.io/hostname: gpu-1}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {kubernetes.io/hostname: gpu-2}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {kubernetes.io/hostname: gpu-3}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-4
  labels: {kubernetes.io/hostname: gpu-4}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Pod
metadata: {name: serve-1, namespace: default, creationTimestamp: "2026-01-05T09:00:00Z"}
spec:
  nodeName: gpu-1
  containers:
    - {name: main, image: model, resources: {limits: {cpu: 32, nvidia.com/gpu: 4}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: serve-2, namespace: default, creationTimestamp: "2026-01-05T09:01:00Z"}
spec:
  nodeName: gpu-2
  containers:
    - {name: main, image: model, resources: {limits: {cpu: 16, nvidia.com/gpu: 2}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: serve-3, namespace: default, creationTimestamp: "2026-01-05T09:02:00Z"}
spec:
  nodeName: gpu-3
  containers:
    - {name: main, image: model, resources: {limits: {cpu: 16, nvidia.com/gpu: 2}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: serve-4, namespace: default, creationTimestamp: "2026-01-05T09:03:00Z"}
spec:
  nodeName: gpu-4
  containers:
    - {name: main, image: model, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: serve-5, namespace: default, creationTimestamp: "2026-01-05T09:04:00Z"}
spec:
  nodeName: gpu-1
  containers:
    - {name: main, image: model, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: train, namespace: default, creationTimestamp: "2026-01-05T09:09:00Z"}
spec:
  containers:
    - {name: main, image: model, resources: {limits: {cpu: 64, nvidia.com/gpu: 8}}}
status: {phase: Pending}
