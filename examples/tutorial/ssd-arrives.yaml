apiVersion: kubesched/v1
kind: Scenario
events:
  - at: 40s
    patch: {kind: Node, metadata: {name: small, labels: {disk: ssd}}}
