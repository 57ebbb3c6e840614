apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: kubesched
leaderElection:
  leaderElect: true
  resourceNamespace: kube-system
  resourceName: kubesched
clientConnection:
  # A pod takes two writes: its binding and its event.
  qps: 100
  burst: 200
