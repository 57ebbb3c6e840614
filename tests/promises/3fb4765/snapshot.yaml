apiVersion: v1
items:
- metadata:
    name: node-1
    uid: a95bbbc3-872c-480f-af0c-7977dfaea3db
    resourceVersion: "202"
    creationTimestamp: '2026-12-31T00:12:22Z'
    labels:
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: node-1
      kubernetes.io/os: linux
      topology.kubernetes.io/zone: zone-a
    annotations:
      node.alpha.kubernetes.io/ttl: "0"
  spec: {}
  status:
    capacity:
      cpu: "8"
      ephemeral-storage: 100Gi
      memory: 32Gi
      pods: "110"
    allocatable:
      cpu: "8"
      ephemeral-storage: 100Gi
      memory: 32Gi
      pods: "110"
    conditions:
    - type: Ready
      status: "True"
      lastHeartbeatTime: null
      lastTransitionTime: null
      reason: KubeletReady
    daemonEndpoints:
      kubeletEndpoint:
        Port: 0
    nodeInfo:
      machineID: ""
      systemUUID: ""
      bootID: ""
      kernelVersion: ""
      osImage: ""
      containerRuntimeVersion: ""
      kubeletVersion: ""
      kubeProxyVersion: ""
      operatingSystem: ""
      architecture: ""
  apiVersion: v1
  kind: Node
- metadata:
    name: node-2
    uid: 8167243f-f4d7-44a1-a02f-624df81736f6
    resourceVersion: "201"
    creationTimestamp: '2026-12-31T00:12:22Z'
    labels:
      kubernetes.io/arch: amd64
      kubernetes.io/hostname: node-2
      kubernetes.io/os: linux
      topology.kubernetes.io/zone: zone-b
    annotations:
      node.alpha.kubernetes.io/ttl: "0"
  spec: {}
  status:
    capacity:
      cpu: "8"
      ephemeral-storage: 100Gi
      memory: 32Gi
      pods: "110"
    allocatable:
      cpu: "8"
      ephemeral-storage: 100Gi
      memory: 32Gi
      pods: "110"
    conditions:
    - type: Ready
      status: "True"
      lastHeartbeatTime: null
      lastTransitionTime: null
      reason: KubeletReady
    daemonEndpoints:
      kubeletEndpoint:
        Port: 0
    nodeInfo:
      machineID: ""
      systemUUID: ""
      bootID: ""
      kernelVersion: ""
      osImage: ""
      containerRuntimeVersion: ""
      kubeletVersion: ""
      kubeProxyVersion: ""
      operatingSystem: ""
      architecture: ""
  apiVersion: v1
  kind: Node
- metadata:
    name: data
    namespace: default
    uid: e1b256fc-7e65-4c28-8a63-7d78ccd692a5
    resourceVersion: "261"
    creationTimestamp: '2026-12-31T00:12:26Z'
    annotations:
      pv.kubernetes.io/bind-completed: "yes"
    finalizers:
    - kubernetes.io/pvc-protection
  spec:
    accessModes:
    - ReadWriteOnce
    resources:
      requests:
        storage: 1Gi
    volumeName: disk
    volumeMode: Filesystem
  status:
    phase: Bound
    accessModes:
    - ReadWriteOnce
    capacity:
      storage: 1Gi
  apiVersion: v1
  kind: PersistentVolumeClaim
- metadata:
    name: disk
    uid: ffdd4e53-4e1d-492b-b9e1-54fc706b3941
    resourceVersion: "258"
    creationTimestamp: '2026-12-31T00:12:26Z'
    annotations:
      pv.kubernetes.io/bound-by-controller: "yes"
    finalizers:
    - kubernetes.io/pv-protection
  spec:
    capacity:
      storage: 1Gi
    local:
      path: /data
    accessModes:
    - ReadWriteOnce
    claimRef:
      kind: PersistentVolumeClaim
      namespace: default
      name: data
      uid: e1b256fc-7e65-4c28-8a63-7d78ccd692a5
      apiVersion: v1
      resourceVersion: "231"
    persistentVolumeReclaimPolicy: Retain
    volumeMode: Filesystem
    nodeAffinity:
      required:
        nodeSelectorTerms:
        - matchExpressions:
          - key: kubernetes.io/hostname
            operator: In
            values:
            - node-2
  status:
    phase: Bound
    lastPhaseTransitionTime: '2026-12-31T00:12:38Z'
  apiVersion: v1
  kind: PersistentVolume
- metadata:
    name: kubernetes
    namespace: default
    uid: e4591aeb-a522-42fd-92c9-edbbff0c3101
    resourceVersion: "198"
    creationTimestamp: '2026-12-31T00:12:21Z'
    labels:
      component: apiserver
      provider: kubernetes
  spec:
    ports:
    - name: https
      protocol: TCP
      port: 443
      targetPort: 20009
    clusterIP: 10.96.0.1
    clusterIPs:
    - 10.96.0.1
    type: ClusterIP
    sessionAffinity: None
    ipFamilies:
    - IPv4
    ipFamilyPolicy: SingleStack
    internalTrafficPolicy: Cluster
  status:
    loadBalancer: {}
  apiVersion: v1
  kind: Service
- metadata:
    name: default
    uid: cbcf3166-64eb-4816-a5f0-135fe8c3c53a
    resourceVersion: "22"
    creationTimestamp: '2026-12-31T00:12:20Z'
    labels:
      kubernetes.io/metadata.name: default
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
  apiVersion: v1
  kind: Namespace
- metadata:
    name: kube-node-lease
    uid: 54627a25-4d6a-4b22-82ab-2d20b909656c
    resourceVersion: "29"
    creationTimestamp: '2026-12-31T00:12:20Z'
    labels:
      kubernetes.io/metadata.name: kube-node-lease
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
  apiVersion: v1
  kind: Namespace
- metadata:
    name: kube-public
    uid: 2659974b-133f-4e89-96b0-2928ee5c27ed
    resourceVersion: "14"
    creationTimestamp: '2026-12-31T00:12:20Z'
    labels:
      kubernetes.io/metadata.name: kube-public
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
  apiVersion: v1
  kind: Namespace
- metadata:
    name: kube-system
    uid: b2ea9139-41db-49b5-9583-945f61352a7e
    resourceVersion: "5"
    creationTimestamp: '2026-12-31T00:12:20Z'
    labels:
      kubernetes.io/metadata.name: kube-system
  spec:
    finalizers:
    - kubernetes
  status:
    phase: Active
  apiVersion: v1
  kind: Namespace
- metadata:
    name: web
    namespace: default
    uid: 03bfc621-3c18-401d-8fab-9aae2996f772
    resourceVersion: "249"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:26Z'
    annotations: {}
  spec:
    minAvailable: 2
    selector:
      matchLabels:
        app: web
  status:
    observedGeneration: 1
    disruptionsAllowed: 0
    currentHealthy: 2
    desiredHealthy: 2
    expectedPods: 2
    conditions:
    - type: DisruptionAllowed
      status: "False"
      observedGeneration: 1
      lastTransitionTime: '2026-12-31T00:12:26Z'
      reason: InsufficientPods
      message: ""
  apiVersion: policy/v1
  kind: PodDisruptionBudget
- metadata:
    name: system-cluster-critical
    uid: eb6aa621-bdb1-4302-a61e-0771d8084efb
    resourceVersion: "65"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:21Z'
  value: 2000000000
  description: Used for system critical pods that must run in the cluster, but can be moved to another node if necessary.
  preemptionPolicy: PreemptLowerPriority
  apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
- metadata:
    name: system-node-critical
    uid: b7a3ed25-f570-4a1d-a3e9-3cb993afd039
    resourceVersion: "64"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:21Z'
  value: 2000001000
  description: Used for system critical pods that must not be moved from their current node.
  preemptionPolicy: PreemptLowerPriority
  apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
- metadata:
    name: urgent
    uid: 90ca82cd-9551-4cf8-8d6c-8082e577e602
    resourceVersion: "221"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:26Z'
    annotations: {}
  value: 1000
  preemptionPolicy: PreemptLowerPriority
  apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
- metadata:
    name: web-67f4db48b7
    namespace: default
    uid: 1edc1ab5-a7b6-44a9-a16c-08c9a09b18e4
    resourceVersion: "254"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:26Z'
    labels:
      app: web
      pod-template-hash: 67f4db48b7
    annotations:
      deployment.kubernetes.io/desired-replicas: "2"
      deployment.kubernetes.io/max-replicas: "3"
      deployment.kubernetes.io/revision: "1"
    ownerReferences:
    - apiVersion: apps/v1
      kind: Deployment
      name: web
      uid: baf7bb22-c923-455a-bf8c-ee2090d68c81
      controller: true
      blockOwnerDeletion: true
  spec:
    replicas: 2
    selector:
      matchLabels:
        app: web
        pod-template-hash: 67f4db48b7
    template:
      metadata:
        labels:
          app: web
          pod-template-hash: 67f4db48b7
        annotations:
          kubesched.io/omitted: eca7
      spec:
        containers:
        - name: web
          image: web
          env:
          - name: MODE
          resources:
            requests:
              cpu: "3"
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Always
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        securityContext: {}
        schedulerName: default-scheduler
        topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels:
              app: web
  status:
    replicas: 2
    fullyLabeledReplicas: 2
    readyReplicas: 2
    availableReplicas: 2
    observedGeneration: 1
  apiVersion: apps/v1
  kind: ReplicaSet
- metadata:
    name: web
    namespace: default
    uid: baf7bb22-c923-455a-bf8c-ee2090d68c81
    resourceVersion: "255"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:26Z'
    annotations:
      deployment.kubernetes.io/revision: "1"
  spec:
    replicas: 2
    selector:
      matchLabels:
        app: web
    template:
      metadata:
        labels:
          app: web
        annotations:
          kubesched.io/omitted: eca7
      spec:
        containers:
        - name: web
          image: web
          env:
          - name: MODE
          resources:
            requests:
              cpu: "3"
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: Always
        restartPolicy: Always
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        securityContext: {}
        schedulerName: default-scheduler
        topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels:
              app: web
    strategy:
      type: RollingUpdate
      rollingUpdate:
        maxUnavailable: 25%
        maxSurge: 25%
    revisionHistoryLimit: 10
    progressDeadlineSeconds: 600
  status:
    observedGeneration: 1
    replicas: 2
    updatedReplicas: 2
    readyReplicas: 2
    availableReplicas: 2
    conditions:
    - type: Available
      status: "True"
      lastUpdateTime: '2026-12-31T00:12:26Z'
      lastTransitionTime: '2026-12-31T00:12:26Z'
      reason: MinimumReplicasAvailable
      message: Deployment has minimum availability.
    - type: Progressing
      status: "True"
      lastUpdateTime: '2026-12-31T00:12:26Z'
      lastTransitionTime: '2026-12-31T00:12:26Z'
      reason: NewReplicaSetAvailable
      message: ReplicaSet "web-67f4db48b7" has successfully progressed.
  apiVersion: apps/v1
  kind: Deployment
- metadata:
    name: big
    namespace: default
    uid: 36b773b1-044c-4c88-86c9-da3fe73c2747
    resourceVersion: "266"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:38Z'
    annotations: {}
  spec:
    volumes:
    - name: kube-api-access-d6n49
      projected:
        sources:
        - serviceAccountToken:
            expirationSeconds: 3607
            path: token
        - configMap:
            name: kube-root-ca.crt
            items:
            - key: ca.crt
              path: ca.crt
        - downwardAPI:
            items:
            - path: namespace
              fieldRef:
                apiVersion: v1
                fieldPath: metadata.namespace
        defaultMode: 420
    containers:
    - name: big
      image: big
      resources:
        requests:
          cpu: "6"
      volumeMounts:
      - name: kube-api-access-d6n49
        readOnly: true
        mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    serviceAccountName: default
    serviceAccount: default
    securityContext: {}
    schedulerName: kubesched
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      observedGeneration: 1
      status: "False"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:38Z'
      reason: Unschedulable
      message: '0/2 nodes are available: 2 Insufficient cpu. no new claims to deallocate, preemption: 0/2 nodes are available: 2 No preemption victims found for incoming pod.'
    qosClass: Burstable
  apiVersion: v1
  kind: Pod
- metadata:
    name: db
    namespace: default
    uid: e8cdc17e-d2d6-4521-8829-1a9d013d9493
    resourceVersion: "262"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:26Z'
    annotations: {}
  spec:
    volumes:
    - name: data
      persistentVolumeClaim:
        claimName: data
    - name: kube-api-access-r2ck9
      projected:
        sources:
        - serviceAccountToken:
            expirationSeconds: 3607
            path: token
        - configMap:
            name: kube-root-ca.crt
            items:
            - key: ca.crt
              path: ca.crt
        - downwardAPI:
            items:
            - path: namespace
              fieldRef:
                apiVersion: v1
                fieldPath: metadata.namespace
        defaultMode: 420
    containers:
    - name: db
      image: db
      resources:
        requests:
          cpu: "1"
      volumeMounts:
      - name: kube-api-access-r2ck9
        readOnly: true
        mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    serviceAccountName: default
    serviceAccount: default
    nodeName: node-2
    securityContext: {}
    schedulerName: kubesched
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
  status:
    phase: Running
    conditions:
    - type: PodScheduled
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:38Z'
    - type: PodReadyToStartContainers
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:38Z'
    - type: Initialized
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:38Z'
    - type: ContainersReady
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:38Z'
    - type: Ready
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:38Z'
    startTime: '2026-12-31T00:12:38Z'
    containerStatuses:
    - name: db
      state:
        running:
          startedAt: '2026-12-31T00:12:38Z'
      lastState: {}
      ready: true
      restartCount: 0
      image: db
      imageID: ""
      started: true
    qosClass: Burstable
  apiVersion: v1
  kind: Pod
- metadata:
    name: web-67f4db48b7-92g67
    generateName: web-67f4db48b7-
    namespace: default
    uid: 3a298869-4625-4483-83c9-7ffa793a440e
    resourceVersion: "246"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:26Z'
    labels:
      app: web
      pod-template-hash: 67f4db48b7
    ownerReferences:
    - apiVersion: apps/v1
      kind: ReplicaSet
      name: web-67f4db48b7
      uid: 1edc1ab5-a7b6-44a9-a16c-08c9a09b18e4
      controller: true
      blockOwnerDeletion: true
    annotations:
      kubesched.io/omitted: eca7
  spec:
    volumes:
    - name: kube-api-access-hcg2n
      projected:
        sources:
        - serviceAccountToken:
            expirationSeconds: 3607
            path: token
        - configMap:
            name: kube-root-ca.crt
            items:
            - key: ca.crt
              path: ca.crt
        - downwardAPI:
            items:
            - path: namespace
              fieldRef:
                apiVersion: v1
                fieldPath: metadata.namespace
        defaultMode: 420
    containers:
    - name: web
      image: web
      env:
      - name: MODE
      resources:
        requests:
          cpu: "3"
      volumeMounts:
      - name: kube-api-access-hcg2n
        readOnly: true
        mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    serviceAccountName: default
    serviceAccount: default
    nodeName: node-2
    securityContext: {}
    schedulerName: kubesched
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
    topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: DoNotSchedule
      labelSelector:
        matchLabels:
          app: web
  status:
    phase: Running
    conditions:
    - type: PodScheduled
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: PodReadyToStartContainers
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: Initialized
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: ContainersReady
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: Ready
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    startTime: '2026-12-31T00:12:26Z'
    containerStatuses:
    - name: web
      state:
        running:
          startedAt: '2026-12-31T00:12:26Z'
      lastState: {}
      ready: true
      restartCount: 0
      image: web
      imageID: ""
      started: true
    qosClass: Burstable
  apiVersion: v1
  kind: Pod
- metadata:
    name: web-67f4db48b7-jx8hb
    generateName: web-67f4db48b7-
    namespace: default
    uid: 357d7fd6-e349-40ab-95de-7511f446542b
    resourceVersion: "242"
    generation: 1
    creationTimestamp: '2026-12-31T00:12:26Z'
    labels:
      app: web
      pod-template-hash: 67f4db48b7
    ownerReferences:
    - apiVersion: apps/v1
      kind: ReplicaSet
      name: web-67f4db48b7
      uid: 1edc1ab5-a7b6-44a9-a16c-08c9a09b18e4
      controller: true
      blockOwnerDeletion: true
    annotations:
      kubesched.io/omitted: eca7
  spec:
    volumes:
    - name: kube-api-access-7j4lz
      projected:
        sources:
        - serviceAccountToken:
            expirationSeconds: 3607
            path: token
        - configMap:
            name: kube-root-ca.crt
            items:
            - key: ca.crt
              path: ca.crt
        - downwardAPI:
            items:
            - path: namespace
              fieldRef:
                apiVersion: v1
                fieldPath: metadata.namespace
        defaultMode: 420
    containers:
    - name: web
      image: web
      env:
      - name: MODE
      resources:
        requests:
          cpu: "3"
      volumeMounts:
      - name: kube-api-access-7j4lz
        readOnly: true
        mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
      imagePullPolicy: Always
    restartPolicy: Always
    terminationGracePeriodSeconds: 30
    dnsPolicy: ClusterFirst
    serviceAccountName: default
    serviceAccount: default
    nodeName: node-1
    securityContext: {}
    schedulerName: kubesched
    tolerations:
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
      tolerationSeconds: 300
    priority: 0
    enableServiceLinks: true
    preemptionPolicy: PreemptLowerPriority
    topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: DoNotSchedule
      labelSelector:
        matchLabels:
          app: web
  status:
    phase: Running
    conditions:
    - type: PodScheduled
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: PodReadyToStartContainers
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: Initialized
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: ContainersReady
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    - type: Ready
      status: "True"
      lastProbeTime: null
      lastTransitionTime: '2026-12-31T00:12:26Z'
    startTime: '2026-12-31T00:12:26Z'
    containerStatuses:
    - name: web
      state:
        running:
          startedAt: '2026-12-31T00:12:26Z'
      lastState: {}
      ready: true
      restartCount: 0
      image: web
      imageID: ""
      started: true
    qosClass: Burstable
  apiVersion: v1
  kind: Pod
kind: List
