# A pod that is stuck, with what the scheduler and the autoscaler said about it.
apiVersion: v1
kind: Pod
metadata: {name: search, namespace: shop, labels: {app: search}}
spec:
  containers:
  - name: search
    image: registry.example/search:1
    resources:
      requests: {cpu: 2800m, memory: 4Gi}
  - name: metrics
    image: registry.example/metrics:1
    resources:
      requests: {cpu: 200m, memory: 128Mi}
status:
  phase: Pending
  conditions:
  - type: PodScheduled
    status: "False"
    reason: Unschedulable
    lastTransitionTime: "2026-03-02T09:14:00Z"
    message: >-
      0/7 nodes are available: 1 node(s) were unschedulable, 3 Insufficient cpu,
      3 node(s) had untolerated taint(s). no new claims to deallocate, preemption:
      0/7 nodes are available: 3 No preemption victims found for incoming pod,
      4 Preemption is not helpful for scheduling.
---
apiVersion: v1
kind: Event
metadata: {name: search.1, namespace: shop}
involvedObject: {kind: Pod, namespace: shop, name: search}
type: Normal
reason: NotTriggerScaleUp
message: "pod didn't trigger scale-up: 2 max node group size reached"
source: {component: cluster-autoscaler}
lastTimestamp: "2026-03-02T09:15:10Z"
