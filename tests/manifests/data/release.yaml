---
# Source: shop/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  alert: "{{ $labels.pod }} is down"
---
# Source: shop/templates/disabled.yaml
---
# Source: shop/templates/web.yaml
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
spec:
  replicas: 4
  selector:
    matchLabels: &web {app: web}
  template:
    metadata:
      labels: {<<: *web, release: r1}
      annotations: {note: "Zürich"}
    spec:
      serviceAccountName: web
      nodeSelector: {}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *web}
          matchLabelKeys: [release]
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: *web}
                matchLabelKeys: [pod-template-hash]
                mismatchLabelKeys: [release, absent]
      initContainers:
        - name: proxy
          image: registry.example:5000/proxy
          restartPolicy: Always
          resources:
            limits: {cpu: 0.25}
      containers:
        - name: web
          image: registry.example/web:1.0
          command: [serve, --token=hunter2]
          env:
            - {name: PASSWORD, value: hunter2}
            - {name: EMPTY, value: ""}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          ports: [{containerPort: 8080}]
          readinessProbe:
            initialDelaySeconds: 0
            httpGet: {port: 8080, httpHeaders: [{name: Authorization, value: hunter2}]}
          livenessProbe:
            exec: {command: [check, hunter2]}
          startupProbe:
            grpc: {port: 9090}
          resources:
            requests: {cpu: 500m}
            limits: {memory: 1024Mi}
          volumeMounts: [{name: settings, mountPath: /etc/web, readOnly: false}]
      volumes:
        - {name: settings, configMap: {name: settings}}
        - name: cache
          emptyDir:
        - {name: host, hostPath: {path: /var/log}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 25%
  selector: {matchLabels: {app: web}}
---
# Source: shop/templates/db.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  serviceName: db
  podManagementPolicy: Parallel
  ordinals: {start: 1}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      priorityClassName: system-cluster-critical
      tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists}]
      containers:
        - name: db
          image: registry.example/db:latest
          resources:
            limits: {cpu: 2, memory: 4Gi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
---
# Source: shop/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      hostNetwork: yes
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: topology.kubernetes.io/zone, operator: Exists}]
      containers:
        - name: agent
          image: registry.example/agent:3
          ports: [{containerPort: 9100}, {containerPort: 8125, protocol: UDP}]
---
# Source: shop/templates/jobs.yaml
apiVersion: batch/v1
kind: Job
metadata: {name: index}
spec:
  completions: 10
  parallelism: 5
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      priorityClassName: batch
      containers:
        - name: index
          image: registry.example/index:1
          resources: {requests: {cpu: 3}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    spec:
      restartPolicy: OnFailure
      resourceClaims: [{name: nic, resourceClaimTemplateName: nic}]
      containers:
        - name: train
          image: registry.example/train:1
          resources:
            limits: {example.com/gpu: 1}
      volumes:
        - name: scratch
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources: {requests: {storage: 1Gi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: nic}
spec:
  spec:
    devices:
      requests: [{name: nic, exactly: {deviceClassName: nic}}]
---
# Source: shop/templates/legacy.yaml
apiVersion: v1
kind: ReplicationController
metadata: {name: render}
spec:
  template:
    metadata: {labels: {app: render}}
    spec:
      runtimeClassName: microvm
      containers: [{name: render, image: registry.example/render@sha256:0000000000000000000000000000000000000000000000000000000000000000}]
---
apiVersion: v1
kind: Pod
metadata: {name: toolbox}
spec:
  resources:
    limits: {cpu: 8, memory: 2Gi}
  containers:
    - name: shell
      image: busybox
      resources: {requests: {memory: 100Mi}}
