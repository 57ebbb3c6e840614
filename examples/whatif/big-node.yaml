# A kind of node that the cluster does not have yet.
apiVersion: v1
kind: Node
metadata:
  name: big
  labels: {topology.kubernetes.io/zone: eu-1a}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
