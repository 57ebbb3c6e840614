apiVersion: kubesched/v1
kind: Scenario
events:
- at: 15m
  drain: worker-2
