# Reports arrive through the night, while one node is taken out and put back.
apiVersion: kubesched/v1
kind: Scenario
events:
- at: 0s
  count: 40
  every: 1m
  runFor: 10m
  apply:
    apiVersion: v1
    kind: Pod
    metadata: {name: report, namespace: batch}
    spec:
      containers: [{name: main, image: report, resources: {requests: {cpu: 2, memory: 4Gi}}}]
- at: 15m
  patch: {kind: Node, metadata: {name: node-a2}, spec: {unschedulable: true}}
- at: 35m
  patch: {kind: Node, metadata: {name: node-a2}, spec: {unschedulable: null}}
- at: 40m
  delete: {kind: StatefulSet, namespace: shop, name: cache}
