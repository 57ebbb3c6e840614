# What `kubesched` and `kubesched.testing` export; after a colon, the members of the name before it.
python: |
  MAX_SCORE; Amounts; BoolArray; IntArray; Code; LabelSelector; PodSet; Quantity; Rejection; Struct
  Tally; PluginError; CheckFailed
  scale_scores(scores, reverse=); no_nodes_message(node_count, reason_counts); fingerprint(obj)
  parse_amount(resource, quantity); format_amount(resource, amount); compile_selector(selector)
  Plugin: name; Args; timeout; many_worlds; setup(); args; handle
  PluginArgs: faults()
  StateKey(name, clone=)
  CycleState: get(key); clone(); is_recheck; __getitem__; __setitem__; __contains__
  Status: code; reasons; message; where(mask); unschedulable(*reasons); unresolvable(*reasons)
  Status: pending(*reasons); skip(); wait(seconds); error(reason)
  PostFilterResult(status, nominated_node, victims); Cause(summary, detail)
  Diagnosis: nodes; feasible; resolvable; rejectors; reason_counts()
  Hint(kind, actions=, worth_retrying=, pending=); Kind(api_version, name, plural, namespaced=)
  Action: ADD; DELETE; UPDATE; ALL; UPDATE_OTHER; UPDATE_NODE_ALLOCATABLE; UPDATE_NODE_LABEL
  Action: UPDATE_NODE_TAINT; UPDATE_NODE_CONDITION; UPDATE_NODE_ANNOTATION; UPDATE_POD_LABEL
  Action: UPDATE_POD_SCALE_DOWN; UPDATE_POD_TOLERATION; UPDATE_POD_SCHEDULING_GATES_ELIMINATED
  Action: UPDATE_POD_GENERATED_RESOURCE_CLAIM; UPDATE_POD_TERMINATING
  Object: name; namespace; key; uid; labels; annotations; metadata; terminating; controller; raw
  Object: patched(patch); KIND
  Namespace: name; labels
  Pod: requests; priority; required_nodes; selects(node); tolerates(taint); condition(type)
  Pod: spec; status
  Node: allocatable; spec; status
  Taint: key; value; effect
  NodeInfo: name; labels; annotations; spec; status; raw; node; pods; pods_in(pods); alone
  NodeInfo: allocatable(resource); requested(resource); free(resource); added_pods; removed_pods
  Nodes: allocatable(resource); requested(resource); free(resource); requested_for_score(resource)
  Nodes: allocatable_range(resource); short_of(resource, amount); names; named(names); label(key)
  Nodes: taints; column(read); matching(selector); tolerated_by(pod); count(pods)
  Nodes: derive(key, compute); memo(key, compute); select(which); all; rows; take(array)
  Nodes: pods_below(priority); without(ids); pod(id)
  Nodes: what_if; count_change(pods); __len__; __getitem__
  Amounts: allocatable(resource); requested(resource); free(resource)
  Amounts: requested_for_score(resource)
  Values: present; isin(values); map(function); codes; distinct; unused
  PlacedPods: ids; positions; priorities; start_times
  Handle: cluster; profile; clock; random; api; metrics; spawn(work); defer(change)
  Handle: activate(*pods); clear_nomination(pod); waiting_pods(); waiting_pod(pod)
  Handle: run_filters(state, pod, nodes); record_event(regarding, type, reason, action, note)
  clock: now(); wall()
  api: bind(pod, node_name); get(kind, name, namespace); update(changed); patch_status(target, status)
  api: delete(target)
  ApiError: code
  metrics: counter(name, help, labels); histogram(name, help, labels, buckets=)
  counter: inc()
  histogram: observe(amount)
  WaitingPod: pod; pending_plugins; allow(plugin); reject(plugin, message)
  ClusterView: nodes; node(name); objects(kind); select(selector, namespaces=, terminating=)
  ClusterView: tally(keys_of); placed(pod); subscribe_to_placements(listener); nominated_node(pod)
  ClusterView: nominees(node_name); shared(factory); cache(size)
  Store: get(name, namespace); in_namespace(namespace); subscribe(listener); assume(changed)
  Store: restore(target); __iter__
  Tally: __getitem__
  Cache: get(key, compute)
  log: info(message, v=, pod=); warning(message); error(message)
  Selector: from_labels(labels); matches(labels)
  SelectorIndex: add(key, selector); remove(key); matching(labels)
  node(name, cpu=, memory=, pods=, resources=, zone=, labels=, annotations=, taints=, spec=, status=)
  pod(name, namespace=, cpu=, memory=, resources=, labels=, annotations=, priority=)
  pod(name, node_selector=, on=, spec=, status=)
  Cluster(*objects, plugins=, args=, config=, seed=)
  Cluster: add(*objects); patch(kind, name, patch); delete(kind, name); run(); run_for(seconds); now
  Cluster: node_of(pod); pods_on(node); pending(); message(pod); attempts(pod); events
  Cluster: metric(name, **labels); get(kind, name); all(kind); explain(pod); close(); __enter__
  check_plugin(plugin, args=, objects=, budget_ms=)
  Report: failed; untested

# The methods that a plugin may define.
hooks: |
  setup(); events_to_register(); sharing_key(pod); pre_enqueue(pod); queue_sort(pod, queued_at)
  pre_filter(state, pod, nodes); filter(state, pod, nodes); filter_node(state, pod, node)
  add_pod(state, pod, other, node); remove_pod(state, pod, other, node)
  explain_node(state, pod, node); post_filter(state, pod, diagnosis)
  preview_post_filter(state, pod, diagnosis); pre_score(state, pod, nodes); score(state, pod, nodes)
  score_node(state, pod, node); normalize_score(state, pod, scores); reserve(state, pod, node_name)
  unreserve(state, pod, node_name); permit(state, pod, node_name); pre_bind(state, pod, node_name)
  bind(state, pod, node_name); post_bind(state, pod, node_name)

# Each command line must parse. A flag that is given twice must keep both values.
flags:
  - run --dry-run --config=c --plugin=a --plugin=b --kubeconfig=k --context=c --seed=1 --v=4
    --no-precise-requeue --hung-after=60s --kube-api-qps=50 --kube-api-burst=100
    --pod-max-in-unschedulable-pods-duration=5m --logging-format=json --feature-gates=A=true
    --secure-port=0 --tls-cert-file=c --tls-private-key-file=k --client-ca-file=c
    --authentication-kubeconfig=k --authorization-kubeconfig=k
    --authorization-always-allow-paths=/healthz,/metrics --profiling --cert-dir=d
    --tls-cipher-suites=s --requestheader-allowed-names=n --leader-elect=false
  - simulate -f a -f b -n shop --extended-resource-toleration --drain=a --drain=b --add-nodes=a=1
    --add-nodes=b=1 --scale=a=1 --scale=b=+1 --seed=1 --no-precise-requeue -o yaml --v=4
    --logging-format=json --scenario=s --until=20s --config=c --plugin=a --plugin=b
    --fail-on-pending --allow-unexpanded --report=r --metrics=m --trace --audit-hints
  - explain shop/cart -f a -f b -n shop -A --extended-resource-toleration --kubeconfig=k --config=c
    --plugin=a --plugin=b --seed=1 -o yaml --node=n --all-nodes --scheduler=u --token=t
    --certificate-authority=c --insecure-skip-tls-verify
  - capacity deployment/web -f a -f b -n shop --nodes=n --max=1 --drain=a --drain=b --add-nodes=a=1
    --add-nodes=b=1 --scale=a=1 --scale=b=1 --extended-resource-toleration --seed=1
    --no-precise-requeue -o yaml --v=4 --config=c --plugin=a --plugin=b
  - compare -f a -f b -n shop --config=a --config=b --plugin=a --plugin=b --seeds=2 --from-scratch
    --drain=a --drain=b --add-nodes=a=1 --add-nodes=b=1 --scale=a=1 --scale=b=1 --scenario=s
    --until=20s --extended-resource-toleration --no-precise-requeue -o yaml --v=4 --report=r
  - check-plugin a.py -f a -f b --config=c --budget-ms=0
  - sandbox --nodes=3 -f a --plugin=a --plugin=b --config=binpack.yaml
    --scheduler=upstream --v=2
  - sandbox --scheduler=none
  - snapshot cluster.json.gz -o yaml --kubeconfig=k --config=c --plugin=a --plugin=b

# Each command is run in this folder with `-o json`. It must print every key that the release
# printed, as kept in keys.json, and the `values`. Keep ties and sentences out of those.
answers:
  scenario:
    command: simulate -f snapshot.json --scenario scenario.yaml --trace --audit-hints
    values:
      pods:
        - {pod: default/big, node: null, deleted: true}
        - {pod: default/task-0, node: node-1}
        - {pod: default/task-1, node: node-1}
      drain: {nodes: [node-2], lost: [default/db], blocked: [{budget: default/web}]}
      utilisation: {cpu: {requested: 3000, allocatable: 8000}}
      missedEvents: []
  gate:
    command: simulate -f snapshot.json -f release.yaml --fail-on-pending
    status: 1
    values:
      preempted: [{pod: default/db, by: default/alert, node: node-2}]
      failures: {pending: 1, preempted: 1, stalled: 1, refused: 1, unexpanded: 1}
  drain:
    command: simulate -f snapshot.json --drain node-2 --fail-on-pending
    status: 1
    values:
      failures: {lost: 1, blocked: 1}
  same template:
    command: simulate -f snapshot.json -f same_web.yaml
    values:
      summary: {scheduled: 0, pending: 1}
      utilisation: {cpu: {requested: 7000, allocatable: 16000}, pods: {requested: 3}}
  other environment:
    command: simulate -f snapshot.json -f green_web.yaml
    values:
      summary: {scheduled: 2, pending: 1}
  added nodes:
    command: simulate -f snapshot.json --add-nodes node-1=1
    values:
      addedNodes: [node-1-new-1]
      pods: [{pod: default/big, node: node-1-new-1, attempts: 1, message: null}]
  missed event:
    command: simulate -f snapshot.json --scenario scenario.yaml --plugin no_hints.py --audit-hints
    values:
      missedEvents:
        - {time: 120, pod: default/task-0, plugins: [NoHints], event: NodeUpdateNodeLabel,
           object: node-1, node: node-1, preempts: false}
  pending pod:
    command: explain -f snapshot.json big
    values:
      pods:
        - outcome: unschedulable
          said: [{source: PodScheduled}]
          disagreement: null
          advice: [{requests: [{container: big, resource: cpu, from: "6", to: "5"}], node: node-1}]
          nodes: {node-2: {rejections: [{plugin: NodeResourcesFit, reasons: [Insufficient cpu]}]}}
  new pods:
    command: explain -f snapshot.json -f release.yaml
    values:
      pods:
        - {pod: default/alert, outcome: preempts, node: node-2, victims: [default/db]}
        - {pod: default/big, outcome: unschedulable}
  next pod:
    command: explain -f snapshot.json deployment/web
    values:
      pods:
        - outcome: fits
          node: node-1
          workload: Deployment default/web
          ranking: {feasible: 2, tied: 1, runnerUp: {node: node-2, total: 411}}
  more pods:
    command: capacity -f snapshot.json db
    values:
      more: 4
  more nodes:
    command: capacity -f snapshot.json -f release.yaml --nodes node-1
    values:
      nodes: 1
      otherFailures: {stalled: 1, refused: 1}
  comparison:
    command: compare -f snapshot.json --scenario scenario.yaml --config binpack.yaml --seeds 2
    values:
      configurations:
        - {name: default, figures: {wait.max: {mean: 350}, wait.mean: {mean: 205}}}
        - {name: binpack.yaml, figures: {placed: {values: [2, 2], differs: false}}}

# Written by `kubesched snapshot` from one sandbox. Each must give the answers that the first does.
snapshots: [snapshot.json, snapshot.yaml, snapshot.json.gz, snapshot.yaml.gz]

# The keys of /debug/decisions, and under .queue those of /debug/queue.
recorder: |
  .total .queue.total .queue.pending .decisions[].pod .decisions[].uid .decisions[].profile
  .decisions[].time .decisions[].attempt .decisions[].outcome .decisions[].node .decisions[].message
  .decisions[].failedPlugin .decisions[].nodes .decisions[].feasible .decisions[].scores.tied
  .decisions[].scores.runnerUp .decisions[].scores.decidedBy .decisions[].scores.best
  .decisions[].rejections[].plugin .decisions[].rejections[].count .decisions[].rejections[].nodes
  .decisions[].nominatedNode .decisions[].victims .decisions[].bindingSeconds
  .decisions[].queue.wokenBy .decisions[].queue.waitedSeconds .decisions[].queue.pending
  .queue.pods[].pod .queue.pods[].uid .queue.pods[].profile .queue.pods[].place
  .queue.pods[].priority .queue.pods[].attempts .queue.pods[].waitedSeconds
  .queue.pods[].backoffSeconds .queue.pods[].rejectedBy .queue.pods[].message
