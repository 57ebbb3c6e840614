apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubesched
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kubesched
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kubesched
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubesched
    spec:
      serviceAccountName: kubesched
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: kubesched
      containers:
        - name: kubesched
          image: kubesched
          args:
            - run
            - --config=/etc/kubesched/config/config.yaml
            # A line for each bind and preemption, since a restart empties the recorder.
            - --v=1
          ports:
            - name: https
              containerPort: 10259
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          # No CPU limit: throttling delays the renewal of the Lease.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/kubesched/config, readOnly: true}
            - {name: plugins, mountPath: /etc/kubesched/plugins, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: kubesched-config}
        - name: plugins
          configMap: {name: kubesched-plugins}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kubesched
  namespace: kube-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kubesched
