apiVersion: kubesched/v1
kind: Scenario
events:
- at: 0s
  delete: {kind: Pod, namespace: default, name: big}
- at: 1m
  count: 2
  every: 10s
  runFor: 5m
  apply:
    apiVersion: v1
    kind: Pod
    metadata: {name: task}
    spec:
      nodeSelector: {pool: batch}
      containers: [{name: main, image: task, resources: {requests: {cpu: 3}}}]
- at: 2m
  patch: {kind: Node, metadata: {name: node-1, labels: {pool: batch}}}
- at: 20m
  drain: node-2
