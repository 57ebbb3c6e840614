apiVersion: v1
kind: Pod
metadata: {name: worker}
spec:
  nodeSelector: {kubernetes.io/hostname: small}
  containers:
    - name: worker
      image: worker
      resources:
        requests: {cpu: "2"}
