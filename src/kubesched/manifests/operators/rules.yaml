# The rules that ship. docs/workloads.md explains the format, and tests/operators/test_shipped.py
# names the operator's source behind each figure.
apiVersion: kubesched/v1
kind: WorkloadRules

anchors:
# For resources that have a pod's fields under the pod's own names. `pod` says where.
- &placement
  spec:
    affinity: $(pod.affinity)
    nodeSelector: $(pod.nodeSelector)
    tolerations: $(pod.tolerations)
    topologySpreadConstraints: $(pod.topologySpreadConstraints)
    priorityClassName: $(pod.priorityClassName)
    runtimeClassName: $(pod.runtimeClassName)
    schedulerName: $(pod.schedulerName)
    hostNetwork: $(pod.hostNetwork)
    securityContext: $(pod.podSecurityContext || pod.securityContext)
    volumes: $(pod.volumes)
    resourceClaims: $(pod.resourceClaims)
- &unprivileged {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
- &restricted
  <<: *unprivileged
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
- &ended >-
  $(status.conditions[?status == 'True' && contains(['Succeeded', 'Complete', 'Completed', 'Failed'], type)])
- &suspended $(if(spec.suspend || spec.runPolicy.suspend, 'it is suspended', null))
- &noBackoffLimit 2147483647
- &parallel {podManagementPolicy: Parallel}

rules:

# Autoscalers

- group: autoscaling
  kind: HorizontalPodAutoscaler
  versions: [v2, v1]
  autoscaler:
    target: $(spec.scaleTargetRef)
    min: $(spec.minReplicas || `1`)
    max: $(spec.maxReplicas)

- group: keda.sh
  kind: ScaledObject
  versions: [v1alpha1]
  let:
    paused: $(to_number(metadata.annotations."autoscaling.keda.sh/paused-replicas"))
  autoscaler:
    target:
      apiVersion: $(spec.scaleTargetRef.apiVersion)
      kind: $(spec.scaleTargetRef.kind || 'Deployment')
      name: $(spec.scaleTargetRef.name)
    min: $(paused || spec.minReplicaCount || `0`)
    max: $(paused || spec.maxReplicaCount || `100`)
    fromZero: true

- group: batch
  kind: CronJob
  shortNames: [cj]
  scheduled: true
  leftOut: *suspended
  pods:
  - behavesAs: Job
    name: $(metadata.name)-now
    let: {job: $(spec.jobTemplate.spec)}
    replicas: &jobSize $(min([job.parallelism || `1`, job.completions][]))
    spec: $(job)
    template: $(job.template)

# Kinds that are much like a Deployment or a StatefulSet

- group: argoproj.io
  kind: Rollout
  versions: [v1alpha1]
  shortNames: [ro]
  uses:
    source: {group: apps, kind: $(spec.workloadRef.kind), name: $(spec.workloadRef.name)}
  let:
    canary: $(spec.strategy.canary)
    keepsOld: $(spec.strategy.blueGreen != null || (canary.trafficRouting && !(canary.dynamicStableScale)))
  leftOut: $(if(spec.workloadRef && !source, 'the input lacks the workload of its workloadRef', null))
  pods:
  - replicas: $(spec.replicas)
    labels: $(spec.selector.matchLabels || source.spec.selector.matchLabels)
    spec:
      strategy:
        rollingUpdate:
          maxSurge: $(if(keepsOld, '100%', canary.maxSurge))
          maxUnavailable: $(if(keepsOld, `0`, canary.maxUnavailable))
    template: $(source.spec.template || spec.template)

- group: apps.kruise.io
  kind: CloneSet
  versions: [v1alpha1]
  shortNames: [clone]
  pods:
  - replicas: $(spec.replicas)
    labels: $(spec.selector.matchLabels)
    spec:
      strategy:
        rollingUpdate:
          maxSurge: $(spec.updateStrategy.maxSurge || spec.updateStrategy.rollingUpdate.maxSurge || `0`)
          maxUnavailable: $(spec.updateStrategy.maxUnavailable || spec.updateStrategy.rollingUpdate.maxUnavailable || '20%')
    template:
    - $(spec.template)
    - spec:
        volumes: "$(spec.volumeClaimTemplates[].{name: metadata.name, ephemeral: {volumeClaimTemplate: {spec: spec}}})"

- group: apps.kruise.io
  kind: StatefulSet
  versions: [v1beta1]
  shortNames: [asts]
  pods:
  - behavesAs: StatefulSet
    replicas: $(spec.replicas)
    labels: $(spec.selector.matchLabels)
    skippedOrdinals: $(spec.reserveOrdinals)
    spec:
      podManagementPolicy: $(spec.podManagementPolicy)
      ordinals: $(spec.ordinals)
      volumeClaimTemplates: $(spec.volumeClaimTemplates)
      updateStrategy:
        type: $(spec.updateStrategy.type)
        rollingUpdate: {partition: $(spec.updateStrategy.rollingUpdate.partition)}
    template: $(spec.template)

- group: apps.openshift.io
  kind: DeploymentConfig
  shortNames: [dc]
  estimate: the deployer pod that runs during a rollout, and the pods of its hooks, are left out
  lacks: >-
    $(if(spec.strategy.resources.requests || spec.strategy.resources.limits, 'the deployer pod, which asks for resources',
    if(spec.strategy.[rollingParams, recreateParams][].[pre, mid, post][].execNewPod, 'the pods of their hooks', null)))
  pods:
  - replicas: $(spec.replicas || `0`)
    labels: {deploymentconfig: $(metadata.name)}
    spec:
      strategy:
        type: $(if(spec.strategy.type == 'Recreate', 'Recreate', null))
        rollingUpdate:
          maxSurge: $(spec.strategy.rollingParams.maxSurge)
          maxUnavailable: $(spec.strategy.rollingParams.maxUnavailable)
    template: $(spec.template)

# KubeRay

- group: ray.io
  kind: RayCluster
  let:
    ray: $(spec)
    cluster: $(metadata.name)
  leftOut: *suspended
  pods:
  - &rayHead
    name: $(metadata.name)-head
    when: $(ray)
    fixed: true
    labels: {ray.io/cluster: $(cluster), ray.io/node-type: head}
    spec: &rayUpgrade
      # A RayService starts a whole new cluster beside the old one.
      strategy:
        type: $(if(kind == 'RayService', 'RollingUpdate', 'Recreate'))
        rollingUpdate: {$if: $(kind == 'RayService'), maxSurge: 100%, maxUnavailable: 0}
    template:
    - $(ray.headGroupSpec.template)
    - metadata: {labels: {ray.io/is-ray-node: "yes", ray.io/group: headgroup}}
      spec:
        containers:
        - $if: $(ray.enableInTreeAutoscaling)
          name: autoscaler
          securityContext: $(ray.autoscalerOptions.securityContext)
          resources: '$(ray.autoscalerOptions.resources || `{"limits": {"cpu": "500m", "memory": "512Mi"}}`)'
        - $if: $(job.submissionMode == 'SidecarMode')
          <<: &raySubmitter
            name: ray-job-submitter
            resources: {requests: {cpu: 500m, memory: 200Mi}, limits: {cpu: 1, memory: 1Gi}}
  - &rayWorkers
    forEach: $(ray.workerGroupSpecs[?!suspend])
    name: $(metadata.name)-$(lower(item.groupName))-worker
    replicas: $(min([max([item.replicas || `0`, item.minReplicas][]), item.maxReplicas][]))
    autoscale:
      $if: $(ray.enableInTreeAutoscaling)
      min: $(item.minReplicas || `0`)
      max: $(item.maxReplicas)
    size: $(product([replicas, item.numOfHosts || `1`]))
    labels: {ray.io/cluster: $(cluster), ray.io/node-type: worker, ray.io/group: $(item.groupName)}
    spec: *rayUpgrade
    template:
    - $(item.template)
    - metadata: {labels: {ray.io/is-ray-node: "yes"}}
      spec:
        initContainers:
        - name: wait-gcs-ready
          securityContext: $(item.template.spec.containers[0].securityContext)
          resources: {limits: {cpu: 200m, memory: 256Mi}}

- group: ray.io
  kind: RayJob
  makes: RayCluster
  let:
    job: $(spec)
    ray: $(job.rayClusterSpec)
    cluster: $(if(ray, status.rayClusterName || made, null) || metadata.name)
  leftOut: *suspended
  finished: $(contains(['Complete', 'Failed'], status.jobDeploymentStatus))
  pods: &rayJobPods
  - *rayHead
  - *rayWorkers
  - behavesAs: Job
    when: $((job.submissionMode || 'K8sJobMode') == 'K8sJobMode')
    fixed: true
    template:
    - $(job.submitterPodTemplate)
    - $if: $(!(job.submitterPodTemplate))
      spec: {containers: [*raySubmitter]}

- group: ray.io
  kind: RayCronJob
  scheduled: true
  let:
    job: $(spec.jobTemplate)
    ray: $(job.rayClusterSpec)
    cluster: $(metadata.name)
  leftOut: *suspended
  pods: *rayJobPods

- group: ray.io
  kind: RayService
  makes: RayCluster
  let:
    ray: $(spec.rayClusterConfig)
    cluster: $(status.activeServiceStatus.rayClusterName || status.pendingServiceStatus.rayClusterName || made || metadata.name)
  leftOut: *suspended
  pods: [*rayHead, *rayWorkers]

# Kubeflow

- &trainingJob
  group: kubeflow.org
  kind: PyTorchJob
  keeps: [pytorchReplicaSpecs, tfReplicaSpecs, mpiReplicaSpecs, xgbReplicaSpecs, paddleReplicaSpecs,
    jaxReplicaSpecs, Master, Worker, Launcher, Chief, PS, Evaluator]
  leftOut: *suspended
  finished: *ended
  gang: $(spec.runPolicy.schedulingPolicy.minAvailable)
  pods:
  - behavesAs: Job
    forEach: $(entries(entries(spec)[?ends_with(key, 'ReplicaSpecs')].value | [0]))
    let:
      role: $(lower(item.key))
      mpi: $(kind == 'MPIJob')
      v1: $(apiVersion == 'kubeflow.org/v1')
    name: $(metadata.name)-$(role)
    replicas: $(item.value.replicas || if(mpi && role == 'worker', `0`, `1`))
    fixed: $(role != 'worker')
    autoscale:
      $if: $(role == 'worker' && spec.elasticPolicy.metrics)
      min: $(spec.elasticPolicy.minReplicas || spec.elasticPolicy.maxReplicas)
      max: $(spec.elasticPolicy.maxReplicas || spec.elasticPolicy.minReplicas)
    labels:
      training.kubeflow.org/job-name: $(metadata.name)
      training.kubeflow.org/replica-type: $(if(v1, role, null))
      training.kubeflow.org/job-role: $(if(v1, null, role))
    spec:
      completionMode: Indexed
      completions: $(replicas)
      backoffLimit: $(spec.runPolicy.backoffLimit || `2147483647`)
    template:
    - $(item.value.template)
    - spec:
        initContainers:
        - $if: $(role == 'worker' && spec.pytorchReplicaSpecs.Master)
          name: init-pytorch
          resources: {requests: {cpu: 50m, memory: 10Mi}, limits: {cpu: 100m, memory: 20Mi}}
        - $if: $(mpi && v1 && role == 'launcher')
          name: kubectl-delivery
          resources: {limits: {cpu: 100m, memory: 512Mi, ephemeral-storage: 5Gi}}
- {<<: *trainingJob, kind: TFJob}
- {<<: *trainingJob, kind: XGBoostJob}
- {<<: *trainingJob, kind: PaddleJob}
- {<<: *trainingJob, kind: JAXJob}
- {<<: *trainingJob, kind: MPIJob, versions: [v2beta1, v1]}

- group: trainer.kubeflow.org
  kind: TrainJob
  versions: [v1alpha1]
  uses:
    runtime:
      group: trainer.kubeflow.org
      kind: $(spec.runtimeRef.kind || 'ClusterTrainingRuntime')
      name: $(spec.runtimeRef.name)
  let:
    mpi: $(runtime.spec.mlPolicy.mpi)
    nodes: $(spec.trainer.numNodes || runtime.spec.mlPolicy.numNodes || `1`)
    unknown: [{name: node, template: {spec: {template: {spec: {containers: [{name: node}]}}}}}]
  leftOut: >-
    $(if(spec.suspend, 'it is suspended',
    if(runtime || spec.trainer.resourcesPerNode, null, 'the input lacks its runtime, which has its resources')))
  finished: *ended
  estimate: >-
    $(if(!runtime, 'the input lacks its runtime, which may add containers and Jobs',
    if(runtime.spec.template.spec.replicatedJobs[].dependsOn[], 'Jobs that wait for others are started at once', null)))
  lacks: >-
    $(if(!runtime, 'what their runtime adds, which is not in the input',
    if(contains(runtime.spec.template.spec.replicatedJobs[].dependsOn[].status || `[]`, 'Complete'),
    'their wait for other Jobs to end', null)))
  gang: $(runtime.spec.podGroupPolicy != null)
  pods:
  - behavesAs: Job
    forEach: $(runtime.spec.template.spec.replicatedJobs || unknown)
    let:
      step: $(item.template.metadata.labels."trainer.kubeflow.org/trainjob-ancestor-step")
      trains: $(if(mpi || !runtime, item.name == 'node', step == 'trainer'))
      sized: $(!runtime || step == 'trainer' || (trains && mpi.runLauncherAsNode))
      job: $(item.template.spec)
      patches: $(named(spec.runtimePatches[].trainingRuntimeSpec.template.spec.replicatedJobs[], item.name))
    name: $(metadata.name)-$(item.name)-0
    replicas: $(if(trains, nodes, job.parallelism || `1`))
    fixed: $(!trains)
    size: $(if(trains && mpi.runLauncherAsNode, max([sum([replicas, `-1`]), `1`]), replicas))
    labels:
      jobset.sigs.k8s.io/jobset-name: $(metadata.name)
      jobset.sigs.k8s.io/replicatedjob-name: $(item.name)
    spec: {completionMode: Indexed, completions: $(replicas)}
    template:
    - $(job.template)
    - $(patches[].template.spec.template)
    - $if: $(sized)
      spec:
        containers: [{name: node, image: $(spec.trainer.image), resources: $(spec.trainer.resourcesPerNode)}]
- {group: trainer.kubeflow.org, kind: TrainingRuntime, versions: [v1alpha1]}
- {group: trainer.kubeflow.org, kind: ClusterTrainingRuntime, versions: [v1alpha1], namespaced: false}

- group: sparkoperator.k8s.io
  kind: SparkApplication
  versions: [v1beta2]
  shortNames: [sparkapp]
  let: {app: $(spec)}
  leftOut: *suspended
  finished: $(contains(['COMPLETED', 'FAILED', 'SUBMISSION_FAILED'], status.applicationState.state))
  pods: &sparkPods
  - behavesAs: Job
    forEach:
    - role: driver
      pod: $(app.driver)
      cores: $(app.sparkConf."spark.kubernetes.driver.request.cores" || app.driver.cores || app.sparkConf."spark.driver.cores")
      memory: $(app.sparkConf."spark.driver.memory")
      overhead: $(app.sparkConf."spark.driver.memoryOverhead")
      factor: $(app.sparkConf."spark.driver.memoryOverheadFactor")
    - role: executor
      pod: $(app.executor)
      cores: $(app.sparkConf."spark.kubernetes.executor.request.cores" || app.executor.cores || app.sparkConf."spark.executor.cores")
      memory: $(app.sparkConf."spark.executor.memory")
      overhead: $(app.sparkConf."spark.executor.memoryOverhead")
      factor: $(app.sparkConf."spark.executor.memoryOverheadFactor")
      python: $(if(app.type == 'Python', app.sparkConf."spark.executor.pyspark.memory", null))
      offHeap: $(if(app.sparkConf."spark.memory.offHeap.enabled" == 'true', app.sparkConf."spark.memory.offHeap.size", null))
    let:
      pod: $(item.pod)
      conf: $(app.sparkConf)
      heap: $(jvm_mebibytes(pod.memory || item.memory || '1g'))
      factor: >-
        $(to_number(item.factor || app.memoryOverheadFactor || conf."spark.kubernetes.memoryOverheadFactor")
        || if(contains(['Python', 'R'], app.type), `0.4`, `0.1`))
      overhead: $(jvm_mebibytes(pod.memoryOverhead || item.overhead) || max([floor(product([heap, factor])), `384`]))
      memory: $(sum([heap, overhead, jvm_mebibytes(item.python), jvm_mebibytes(item.offHeap)][]))
      dynamic: $(item.role == 'executor' && (app.dynamicAllocation.enabled || conf."spark.dynamicAllocation.enabled" == 'true'))
      initial: $(app.dynamicAllocation.initialExecutors || to_number(conf."spark.dynamicAllocation.initialExecutors"))
      instances: $(app.executor.instances || to_number(conf."spark.executor.instances"))
    name: $(metadata.name)-$(item.role)
    fixed: $(item.role == 'driver')
    replicas: $(if(item.role == 'driver', `1`, if(dynamic, max([instances, initial, `0`][]), instances || `1`)))
    autoscale:
      $if: $(dynamic)
      min: $(app.dynamicAllocation.minExecutors || to_number(conf."spark.dynamicAllocation.minExecutors") || `0`)
      max: $(app.dynamicAllocation.maxExecutors || to_number(conf."spark.dynamicAllocation.maxExecutors"))
    labels: {sparkoperator.k8s.io/app-name: $(metadata.name), spark-role: $(item.role)}
    spec: {backoffLimit: "$(if(item.role == 'driver', `0`, `2147483647`))"}
    template:
    - spec: {containers: [{name: spark-kubernetes-$(item.role)}], nodeSelector: $(app.nodeSelector)}
    - $(pod.template)
    - *placement
    - metadata: {labels: $(pod.labels)}
      spec:
        initContainers: $(pod.initContainers)
        containers:
        - image: $(pod.image || app.image)
          securityContext: $(pod.securityContext)
          resources:
            requests: {cpu: $(pod.coreRequest || item.cores || `1`), memory: $(memory)Mi}
            limits: {cpu: $(pod.coreLimit), memory: $(memory)Mi, $(pod.gpu.name): $(pod.gpu.quantity)}
        - $(pod.sidecars)
        volumes: $(app.volumes)

- group: sparkoperator.k8s.io
  kind: ScheduledSparkApplication
  versions: [v1beta2]
  scheduled: true
  let: {app: $(spec.template)}
  leftOut: *suspended
  pods: *sparkPods

# Sets of Jobs and of StatefulSets

- group: jobset.x-k8s.io
  kind: JobSet
  versions: [v1alpha2]
  leftOut: *suspended
  finished: *ended
  estimate: $(if(spec.replicatedJobs[].dependsOn[], 'Jobs that wait for others are started at once', null))
  lacks: >-
    $(if(spec.volumeClaimPolicies[].templates[], 'the claims of its volumeClaimPolicies',
    if(contains(spec.replicatedJobs[].dependsOn[].status || `[]`, 'Complete'), 'their wait for other Jobs to end', null)))
  pods:
  - behavesAs: Job
    forEach: $(spec.replicatedJobs)
    let:
      job: $(item.template.spec)
      marks: $(merge(metadata.annotations || `{}`, item.template.metadata.annotations || `{}`))
      domain: $(marks."alpha.jobset.sigs.k8s.io/exclusive-topology")
      labelled: $(domain && marks."alpha.jobset.sigs.k8s.io/node-selector")
      prefix: $(metadata.name)-$(item.name)
    name: $(prefix)-$(copy)
    replicas: $(item.replicas)
    copies: $(replicas)
    size: *jobSize
    labels:
      jobset.sigs.k8s.io/jobset-name: $(metadata.name)
      jobset.sigs.k8s.io/replicatedjob-name: $(item.name)
      jobset.sigs.k8s.io/job-index: $(to_string(copy))
    spec: [{completionMode: Indexed}, $(job)]
    template:
    - $(job.template)
    - metadata: {labels: {jobset.sigs.k8s.io/job-key: $(prefix)-$(copy)}}
    - $if: $(labelled)
      spec:
        nodeSelector: {alpha.jobset.sigs.k8s.io/namespaced-job: $(metadata.namespace)_$(prefix)-$(copy)}
        tolerations: [{key: alpha.jobset.sigs.k8s.io/no-schedule, operator: Exists, effect: NoSchedule}]
    - $if: $(domain && !labelled)
      spec:
        affinity:
          podAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: $(domain)
              labelSelector: {matchLabels: {jobset.sigs.k8s.io/job-key: $(prefix)-$(copy)}}
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: $(domain)
              namespaceSelector: {}
              labelSelector:
                matchExpressions:
                - {key: jobset.sigs.k8s.io/job-key, operator: Exists}
                - {key: jobset.sigs.k8s.io/job-key, operator: NotIn, values: [$(prefix)-$(copy)]}

- group: leaderworkerset.x-k8s.io
  kind: LeaderWorkerSet
  shortNames: [lws]
  let:
    group: $(spec.leaderWorkerTemplate)
    domain: $(metadata.annotations."leaderworkerset.sigs.k8s.io/exclusive-topology")
  pods:
  - behavesAs: StatefulSet
    replicas: $(spec.replicas)
    labels:
      leaderworkerset.sigs.k8s.io/name: $(metadata.name)
      leaderworkerset.sigs.k8s.io/worker-index: "0"
    spec: &groupClaims {<<: *parallel, volumeClaimTemplates: $(group.volumeClaimTemplates)}
    template:
    - $(group.leaderTemplate || group.workerTemplate)
    - $if: $(domain)
      spec:
        affinity:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: $(domain)
              labelSelector: {matchLabels: {leaderworkerset.sigs.k8s.io/worker-index: "0"}}
  - behavesAs: StatefulSet
    when: $(group.size > `1`)
    name: $(metadata.name)-$(copy)
    replicas: $(spec.replicas)
    copies: $(replicas)
    size: $(sum([group.size, `-1`]))
    labels:
      leaderworkerset.sigs.k8s.io/name: $(metadata.name)
      leaderworkerset.sigs.k8s.io/group-index: $(to_string(copy))
    spec: {<<: *groupClaims, ordinals: {start: 1}}
    template:
    - $(group.workerTemplate)
    - $if: $(domain)
      spec:
        affinity:
          podAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: $(domain)
              labelSelector: {matchLabels: {statefulset.kubernetes.io/pod-name: $(metadata.name)-$(copy)}}

- group: batch.volcano.sh
  kind: Job
  versions: [v1alpha1]
  shortNames: [vcjob, vj]
  finished: $(contains(['Completed', 'Failed', 'Terminated', 'Aborted'], status.state.phase))
  gang: $(if(spec.minAvailable, spec.minAvailable, sum(spec.tasks[].not_null(minAvailable, replicas) || `[]`)))
  lacks: >-
    $(if(spec.networkTopology || spec.tasks[].partitionPolicy, 'their network topology and partitions',
    if(spec.queue && spec.queue != 'default', 'the limits of their Volcano queue', null)))
  pods:
  - behavesAs: Job
    forEach: $(spec.tasks)
    let: {task: "$(item.name || join('', ['default', to_string(index)]))"}
    name: $(metadata.name)-$(task)
    replicas: $(item.replicas || `0`)
    labels: {volcano.sh/job-name: $(metadata.name), volcano.sh/task-spec: $(task)}
    spec: {completionMode: Indexed, completions: $(replicas), backoffLimit: *noBackoffLimit}
    template:
    - spec: {schedulerName: $(spec.schedulerName), priorityClassName: $(spec.priorityClassName)}
    - $(item.template)

# Monitoring

- group: monitoring.coreos.com
  kind: Prometheus
  shortNames: [prom]
  let:
    pod: $(spec)
    prefix: prometheus-$(metadata.name)
  estimate: &reloader its config reloader has the operator's default size, 10m and 50Mi
  sizedBySettings: [config-reloader]
  pods:
  - behavesAs: StatefulSet
    name: $(if(copy, join('-', [prefix, 'shard', to_string(copy)]), prefix))
    replicas: $(spec.replicas)
    copies: $(max([spec.shards, `1`][]))
    labels:
      app.kubernetes.io/name: prometheus
      prometheus: $(metadata.name)
      operator.prometheus.io/shard: $(to_string(copy))
    spec: &monitoringSpec
      podManagementPolicy: $(spec.podManagementPolicy || 'Parallel')
      volumeClaimTemplates:
      - $if: $(spec.storage.volumeClaimTemplate && spec.storage.emptyDir == null && !(spec.storage.ephemeral))
        metadata: {name: "$(spec.storage.volumeClaimTemplate.metadata.name || join('-', [prefix, 'db']))"}
        spec: '$(merge(`{"accessModes": ["ReadWriteOnce"]}`, spec.storage.volumeClaimTemplate.spec || `{}`))'
    template:
    - metadata: {labels: {operator.prometheus.io/name: $(metadata.name)}}
      spec:
        containers:
        - name: prometheus
          image: $(spec.image)
          ports: [{name: web, containerPort: 9090}]
          resources: $(spec.resources)
          securityContext: *unprivileged
        - &configReloader
          name: config-reloader
          resources: {limits: {cpu: 10m, memory: 50Mi}}
          securityContext: *unprivileged
        - $if: $(spec.thanos != null)
          name: thanos-sidecar
          resources: $(spec.thanos.resources)
          securityContext: *unprivileged
    - *placement
    - &monitoringPod
      metadata:
        labels:
          app.kubernetes.io/instance: $(metadata.name)
          app.kubernetes.io/managed-by: prometheus-operator
      spec:
        initContainers: [{<<: *configReloader, name: init-config-reloader}]
        volumes: [{$if: $(spec.storage.ephemeral), name: $(prefix)-db, ephemeral: $(spec.storage.ephemeral)}]
    - &monitoringPatch
      metadata: $(spec.podMetadata)
      spec: {containers: $(spec.containers), initContainers: $(spec.initContainers)}

- group: monitoring.coreos.com
  kind: Alertmanager
  shortNames: [am]
  let:
    pod: $(spec)
    prefix: alertmanager-$(metadata.name)
  estimate: *reloader
  sizedBySettings: [config-reloader]
  pods:
  - behavesAs: StatefulSet
    name: $(prefix)
    replicas: $(spec.replicas)
    labels: {app.kubernetes.io/name: alertmanager, alertmanager: $(metadata.name)}
    spec: *monitoringSpec
    template:
    - spec:
        containers:
        - name: alertmanager
          image: $(spec.image)
          ports: [{name: web, containerPort: 9093}]
          resources: {requests: {memory: 200Mi}}
          securityContext: *unprivileged
        - *configReloader
    - spec: {containers: [{name: alertmanager, resources: $(spec.resources)}]}
    - *placement
    - *monitoringPod
    - *monitoringPatch

# Databases and brokers

- group: postgresql.cnpg.io
  kind: Cluster
  let:
    apart: $(spec.affinity.enablePodAntiAffinity != `false`)
    required: $(spec.affinity.podAntiAffinityType == 'required')
    peers:
      topologyKey: $(spec.affinity.topologyKey || 'kubernetes.io/hostname')
      labelSelector: {matchLabels: {cnpg.io/cluster: $(metadata.name), cnpg.io/podRole: instance}}
  estimate: the operator's disruption budgets and plugins' sidecars are left out
  lacks: $(if(spec.plugins, 'the sidecars of plugins', null))
  makesBudgets: $(spec.enablePDB != `false`)
  pods:
  - behavesAs: StatefulSet
    replicas: $(if(metadata.annotations."cnpg.io/hibernation" == 'on', `0`, spec.instances))
    labels: {cnpg.io/cluster: $(metadata.name), cnpg.io/podRole: instance}
    spec:
      ordinals: {start: 1}
      volumeClaimTemplates:
      - metadata: {name: pgdata, annotations: {kubesched.io/claim-suffix: ""}}
        spec:
          accessModes: [ReadWriteOnce]
          storageClassName: $(spec.storage.storageClass || spec.storage.pvcTemplate.storageClassName)
          resources:
            requests: {storage: "$(spec.storage.size || spec.storage.pvcTemplate.resources.requests.storage)"}
        $if: $(spec.storage)
      - metadata: {name: pg-wal, annotations: {kubesched.io/claim-suffix: -wal}}
        spec:
          accessModes: [ReadWriteOnce]
          storageClassName: $(spec.walStorage.storageClass || spec.walStorage.pvcTemplate.storageClassName)
          resources:
            requests: {storage: "$(spec.walStorage.size || spec.walStorage.pvcTemplate.resources.requests.storage)"}
        $if: $(spec.walStorage)
    template:
    - metadata: $(spec.inheritedMetadata)
      spec:
        containers:
        - {name: postgres, image: $(spec.imageName), resources: $(spec.resources), securityContext: *restricted}
        initContainers:
        - {name: bootstrap-controller, resources: $(spec.resources), securityContext: *restricted}
        nodeSelector: $(spec.affinity.nodeSelector)
        tolerations: $(spec.affinity.tolerations)
        topologySpreadConstraints: $(spec.topologySpreadConstraints)
        priorityClassName: $(spec.priorityClassName)
        schedulerName: $(spec.schedulerName)
        affinity:
          nodeAffinity: $(spec.affinity.nodeAffinity)
          podAffinity: $(spec.affinity.additionalPodAffinity)
          podAntiAffinity:
            $if: $(apart)
            requiredDuringSchedulingIgnoredDuringExecution: $(if(required, [peers], null))
            preferredDuringSchedulingIgnoredDuringExecution:
            - {$if: $(!required), weight: 100, podAffinityTerm: $(peers)}
    - spec: {affinity: {podAntiAffinity: $(spec.affinity.additionalPodAntiAffinity)}}

- group: postgresql.cnpg.io
  kind: Pooler
  pods:
  - replicas: $(spec.instances)
    labels: {cnpg.io/poolerName: $(metadata.name)}
    spec: {strategy: $(spec.deploymentStrategy)}
    template:
    - spec: {containers: [{name: pgbouncer, securityContext: *restricted}]}
    - $(spec.template)
    - metadata: {labels: {cnpg.io/cluster: $(spec.cluster.name), cnpg.io/podRole: pooler}}

- group: elasticsearch.k8s.elastic.co
  kind: Elasticsearch
  shortNames: [es]
  estimate: the operator's disruption budgets, zone awareness and monitoring sidecars are left out
  lacks: $(if(spec.monitoring || spec.nodeSets[?zoneAwareness != null], 'monitoring sidecars or zone awareness', null))
  makesBudgets: $(spec.podDisruptionBudget != `{}`)
  pods:
  - behavesAs: StatefulSet
    forEach: $(spec.nodeSets)
    let:
      given: $(named(item.podTemplate.spec.containers, 'elasticsearch')[0].resources)
      set: $(metadata.name)-es-$(item.name)
    name: $(set)
    replicas: $(item.count || `0`)
    labels:
      elasticsearch.k8s.elastic.co/cluster-name: $(metadata.name)
      elasticsearch.k8s.elastic.co/statefulset-name: $(set)
    spec:
      <<: *parallel
      volumeClaimTemplates:
      - $(item.volumeClaimTemplates)
      - $if: $(!(item.volumeClaimTemplates || named(item.podTemplate.spec.volumes, 'elasticsearch-data')))
        metadata: {name: elasticsearch-data}
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
    template:
    - metadata: {labels: {common.k8s.elastic.co/type: elasticsearch}}
      spec:
        containers:
        - name: elasticsearch
          image: $(spec.image || join(':', ['docker.elastic.co/elasticsearch/elasticsearch', to_string(spec.version)]))
          securityContext: *unprivileged
          resources: {$if: $(!(given.requests || given.limits || item.resources)), limits: {memory: 2Gi}}
        initContainers:
        - name: elastic-internal-init-filesystem
          securityContext: *unprivileged
          resources: {limits: {cpu: 100m, memory: 50Mi}}
        affinity:
          $if: $(item.podTemplate.spec.affinity == null)
          podAntiAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {elasticsearch.k8s.elastic.co/cluster-name: $(metadata.name)}}
    - $(item.podTemplate)
    - spec: {containers: [{name: elasticsearch, resources: $(item.resources)}]}

- group: kafka.strimzi.io
  kind: KafkaNodePool
  versions: [v1, v1beta2]
  shortNames: [knp]
  uses:
    kafka: {group: kafka.strimzi.io, kind: Kafka, name: $(metadata.labels."strimzi.io/cluster")}
  let:
    cluster: $(metadata.labels."strimzi.io/cluster" || 'kafka')
    pod: $(spec.template.pod || kafka.spec.kafka.template.pod)
    storage: $(spec.storage)
  estimate: &strimzi the operator's disruption budget and rack awareness are left out
  lacks: $(if(kafka.spec.kafka.rack, 'rack awareness', null))
  makesBudgets: true
  pods:
  - behavesAs: StatefulSet
    name: $(cluster)-$(metadata.name)
    replicas: $(spec.replicas)
    labels: {strimzi.io/cluster: $(cluster), strimzi.io/pool-name: $(metadata.name)}
    spec: &kafkaClaims
      <<: *parallel
      volumeClaimTemplates: >-
        $((storage.volumes || [storage])[?type == 'persistent-claim'].{
        metadata: {name: if(id == null, 'data', join('-', ['data', to_string(id)]))},
        spec: {accessModes: ['ReadWriteOnce'], storageClassName: class, resources: {requests: {storage: size}}}})
    template:
    - *placement
    - metadata: $(pod.metadata)
    - metadata: {labels: {strimzi.io/name: $(cluster)-kafka, strimzi.io/kind: Kafka}}
      spec:
        containers:
        - name: kafka
          resources: $(spec.resources || kafka.spec.kafka.resources)
          securityContext: $(spec.template.kafkaContainer.securityContext || kafka.spec.kafka.template.kafkaContainer.securityContext)

- group: kafka.strimzi.io
  kind: Kafka
  versions: [v1, v1beta2]
  estimate: *strimzi
  lacks: $(if(spec.kafka.rack && spec.kafka.replicas, 'rack awareness', null))
  makesBudgets: true
  pods:
  # Before node pools, brokers and ZooKeeper were described here.
  - behavesAs: StatefulSet
    forEach: $(entries(spec)[?contains(['kafka', 'zookeeper'], key) && value.replicas])
    when: $(item.key != 'kafka' || metadata.annotations."strimzi.io/node-pools" != 'enabled')
    let: {pod: $(item.value.template.pod), storage: $(item.value.storage)}
    name: $(metadata.name)-$(item.key)
    replicas: $(item.value.replicas)
    fixed: $(item.key != 'kafka')
    labels: {strimzi.io/cluster: $(metadata.name), strimzi.io/name: $(metadata.name)-$(item.key)}
    spec: *kafkaClaims
    template:
    - *placement
    - metadata: $(pod.metadata)
      spec: {containers: [{name: $(item.key), resources: $(item.value.resources)}]}
  - forEach:
    - name: entity-operator
      part: $(spec.entityOperator)
      containers:
      - {$if: $(spec.entityOperator.topicOperator != null), name: topic-operator, resources: $(spec.entityOperator.topicOperator.resources)}
      - {$if: $(spec.entityOperator.userOperator != null), name: user-operator, resources: $(spec.entityOperator.userOperator.resources)}
    - name: cruise-control
      part: $(spec.cruiseControl)
      containers: [{name: cruise-control, resources: $(spec.cruiseControl.resources)}]
    - name: kafka-exporter
      part: $(spec.kafkaExporter)
      containers: [{name: $(metadata.name)-kafka-exporter, resources: $(spec.kafkaExporter.resources)}]
    when: $(item.part != null && item.containers)
    let: {pod: $(item.part.template.pod)}
    name: $(metadata.name)-$(item.name)
    fixed: true
    labels: {strimzi.io/cluster: $(metadata.name), strimzi.io/name: $(metadata.name)-$(item.name)}
    template: [*placement, {metadata: $(pod.metadata), spec: {containers: $(item.containers)}}]

# Serving

- group: serving.knative.dev
  kind: Service
  shortNames: [ksvc, kservice]
  let:
    marks: $(spec.template.metadata.annotations)
  estimate: its queue-proxy has Knative's default request, 25m
  sizedBySettings: [queue-proxy]
  lacks: >-
    $(if(entries(marks)[?starts_with(key, 'queue.sidecar.serving.knative.dev/')],
    'the size that annotations give their queue-proxy', null))
  pods:
  - replicas: $(to_number(marks."autoscaling.knative.dev/initial-scale" || marks."autoscaling.knative.dev/initialScale"))
    autoscale:
      min: $(to_number(marks."autoscaling.knative.dev/min-scale" || marks."autoscaling.knative.dev/minScale") || `0`)
      max: $([to_number(marks."autoscaling.knative.dev/max-scale" || marks."autoscaling.knative.dev/maxScale")][?@ > `0`] | [0])
    labels: {serving.knative.dev/service: $(metadata.name)}
    # A new revision starts beside the old one.
    spec: &newRevision {strategy: {rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}}}
    let: {pod: $(spec.template.spec)}
    template:
    - metadata: {labels: $(spec.template.metadata.labels)}
      spec: {containers: [{name: "$(pod.containers[0].name || 'user-container')"}]}
    - spec: {containers: $(pod.containers), initContainers: $(pod.initContainers)}
    - *placement
    - spec:
        containers:
        - &queueProxy {name: queue-proxy, resources: {requests: {cpu: 25m}}, securityContext: *restricted}

- group: serving.kserve.io
  kind: InferenceService
  versions: [v1beta1]
  shortNames: [isvc]
  let:
    standard: $(contains(['RawDeployment', 'Standard'], metadata.annotations."serving.kserve.io/deploymentMode"))
  leftOut: $(if(spec.predictor.workerSpec != null, 'the pods of its workerSpec depend on its runtime', null))
  estimate: it has KServe's default sizes, and its runtime may add to them
  sizedBySettings:
  - [queue-proxy, storage-initializer, agent]
  - $(if(spec.* | [].containers[0] | [?!(resources.requests.cpu && resources.requests.memory)], 'kserve-container', null))
  lacks: $(if(spec.predictor.containers, null, 'what their serving runtime adds'))
  pods:
  - forEach: $(entries(spec)[?contains(['predictor', 'transformer', 'explainer'], key)])
    let:
      pod: $(item.value)
      model: >-
        $(pod.not_null(model, sklearn, xgboost, tensorflow, pytorch, triton, onnx, huggingface, pmml,
        lightgbm, paddle, art, containers[0]))
      asked: $(model.resources)
      main: $(model.name || 'kserve-container')
    name: $(metadata.name)-$(item.key)
    fixed: $(item.key != 'predictor')
    replicas: $(max([pod.minReplicas, `1`][]))
    autoscale:
      min: $(pod.minReplicas || `1`)
      max: $(if(pod.maxReplicas, max([pod.maxReplicas, pod.minReplicas][]), if(standard, max([pod.minReplicas, `1`][]), null)))
    labels: {serving.kserve.io/inferenceservice: $(metadata.name), component: $(item.key)}
    spec: {<<: *newRevision, $if: $(!standard)}
    template:
    - metadata: {labels: $(pod.labels)}
      spec:
        containers:
        - name: $(main)
          # A default gives way where it would put a request above its limit.
          resources:
            requests:
              cpu: $(min([quantity(asked.limits.cpu), `1`][]))
              memory: $(min([quantity(asked.limits.memory), quantity('2Gi')][]))
            limits:
              cpu: $(max([quantity(asked.requests.cpu), `1`][]))
              memory: $(max([quantity(asked.requests.memory), quantity('2Gi')][]))
        initContainers:
        - $if: $(model.storageUri || model.storage)
          name: storage-initializer
          resources: {requests: {cpu: 100m, memory: 100Mi}, limits: {cpu: 1, memory: 1Gi}}
    - spec:
        containers:
        - {name: $(main), image: $(model.image), resources: $(asked), securityContext: $(model.securityContext)}
    - spec: {containers: $(pod.containers), initContainers: $(pod.initContainers)}
    - *placement
    - spec:
        containers:
        - {<<: *queueProxy, $if: $(!standard)}
        - $if: $(pod.logger != null || pod.batcher != null)
          name: agent
          resources: {requests: {cpu: 100m, memory: 100Mi}, limits: {cpu: 1, memory: 1Gi}}

# KubeVirt

- group: kubevirt.io
  kind: VirtualMachine
  shortNames: [vm]
  let:
    machine: $(spec.template)
    runs: >-
      $(spec.running || contains(['Always', 'RerunOnFailure', 'Once'], spec.runStrategy)
      || (spec.runStrategy == 'Manual' && status.created))
  leftOut: $(if(spec.instancetype && runs, 'its size is in its instancetype', null))
  finished: $(status.printableStatus == 'Stopped')
  estimate: &launcher its launcher has KubeVirt's default overheads, and needs KVM
  sizedBySettings: [compute]
  lacks: &ofMachine >-
    $(runs && if(machine.spec.volumes[?dataVolume], 'the claims of their dataVolumes',
    if(machine.spec.domain.cpu.features || !contains(['host-model', 'host-passthrough'],
    machine.spec.domain.cpu.model || 'host-model'), 'the selectors of their CPU model', null)))
  # Newer versions make no budget, and refuse the eviction in a webhook instead.
  makesBudgets: &migrates $(machine.spec.evictionStrategy != 'None')
  pods: &machinePods
  - behavesAs: Job
    name: virt-launcher-$(metadata.name)
    let:
      pod: $(machine.spec)
      domain: $(pod.domain)
      asked: $(domain.resources)
      cpus: >-
        $(if(domain.cpu, product([domain.cpu.cores || `1`, domain.cpu.sockets || `1`, domain.cpu.threads || `1`]),
        ceil(quantity(asked.limits.cpu || asked.requests.cpu) || `1`)))
      pinned: $(domain.cpu.dedicatedCpuPlacement)
      guest: $(quantity(asked.requests.memory || asked.limits.memory || domain.memory.guest) || `0`)
      devices: $([domain.devices.gpus, domain.devices.hostDevices][][].deviceName)
      networked: $(domain.devices.interfaces || domain.devices.autoattachPodInterface != `false`)
      virtio: $(if(domain.devices.interfaces, domain.devices.interfaces[?(model || 'virtio') == 'virtio'], networked))
      # Fixed processes, each CPU, an I/O thread, video memory, and then what is optional.
      mebibytes: >-
        $(sum([`240`, product([cpus, `8`]), `8`, if(domain.devices.autoattachGraphicsDevice == `false`, `0`, `32`),
        if(devices || domain.devices.interfaces[?sriov != null], `1024`, `0`), if(pinned, `100`, `0`),
        if(domain.devices.tpm != null, `53`, `0`), if(pod.architecture == 'arm64', `128`, `0`)]))
      overhead: $(sum([product([mebibytes, `1048576`]), ceil(product([guest, `0.001953125`]))]))
      pages: $(domain.memory.hugepages.pageSize)
      shared: $(asked.requests.cpu || asked.limits.cpu || join('', [to_string(product([cpus, `100`])), 'm']))
    replicas: $(if(runs, `1`, `0`))
    fixed: true
    labels: {kubevirt.io: virt-launcher, vm.kubevirt.io/name: $(pod.hostname || metadata.name)}
    spec: {backoffLimit: *noBackoffLimit}
    template:
    - metadata: {labels: $(machine.metadata.labels)}
      spec:
        affinity: $(pod.affinity)
        nodeSelector: $(pod.nodeSelector)
        tolerations: $(pod.tolerations)
        topologySpreadConstraints: $(pod.topologySpreadConstraints)
        priorityClassName: $(pod.priorityClassName)
        schedulerName: $(pod.schedulerName)
        volumes: "$(pod.volumes[?persistentVolumeClaim].{name: name, persistentVolumeClaim: {claimName: persistentVolumeClaim.claimName}})"
        containers:
        - name: compute
          securityContext: *restricted
          resources:
            requests:
              cpu: $(if(pinned, sum([cpus, if(domain.cpu.isolateEmulatorThread, `1`, `0`)]), shared))
              memory: $(sum([if(pages, `0`, guest), overhead]))
              hugepages-$(pages): $(guest)
              ephemeral-storage: $(sum([quantity(asked.requests."ephemeral-storage"), `50000000`][]))
            limits: >-
              $(tally([devices, 'devices.kubevirt.io/kvm', if(networked, 'devices.kubevirt.io/tun', null),
              if(virtio, 'devices.kubevirt.io/vhost-net', null),
              if(domain.devices.autoattachVSOCK, 'devices.kubevirt.io/vhost-vsock', null)][]))
        - $if: $(domain.devices.logSerialConsole != `false` && domain.devices.autoattachSerialConsole != `false`)
          name: guest-console-log
          securityContext: *restricted
          resources: {requests: {$if: $(!pinned), cpu: 5m, memory: 35M}, limits: {cpu: 15m, memory: 60M}}
    - spec:
        nodeSelector:
          kubevirt.io/schedulable: "true"
          kubernetes.io/arch: $(pod.architecture)
          # Newer versions select kubevirt.io/cpumanager, and give nodes both labels.
          cpumanager: $(if(pinned, 'true', null))

- group: kubevirt.io
  kind: VirtualMachineInstance
  shortNames: [vmi]
  let:
    machine: {metadata: $(metadata), spec: $(spec)}
    runs: true
  finished: $(contains(['Succeeded', 'Failed'], status.phase))
  estimate: *launcher
  sizedBySettings: [compute]
  lacks: *ofMachine
  makesBudgets: *migrates
  pods: *machinePods

# Kinds that look like workloads, and make no pods of their own

- {group: cert-manager.io, kind: Issuer, ignore: true}
- {group: cert-manager.io, kind: ClusterIssuer, ignore: true}
- {group: karpenter.sh, kind: NodeClaim, ignore: true}
- {group: kafka.strimzi.io, kind: KafkaTopic, ignore: true}
- {group: core.strimzi.io, kind: StrimziPodSet, ignore: true}
- {group: kueue.x-k8s.io, kind: Workload, ignore: true}
- {group: serving.kserve.io, kind: ServingRuntime, ignore: true}
- {group: serving.kserve.io, kind: ClusterServingRuntime, ignore: true}
- {group: serving.kserve.io, kind: ClusterStorageContainer, ignore: true}
- {group: argoproj.io, kind: AnalysisTemplate, ignore: true}
- {group: argoproj.io, kind: ClusterAnalysisTemplate, ignore: true}
- {group: argoproj.io, kind: WorkflowTemplate, ignore: true}
- {group: argoproj.io, kind: ClusterWorkflowTemplate, ignore: true}
