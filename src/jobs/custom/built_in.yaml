# The built-in custom kinds, each as the spec of a JobKind. Those without podSets have a Rust file beside this one.

- group: jobset.x-k8s.io
  version: v1alpha2
  kind: JobSet
  plural: jobsets
  suspend: {path: spec.suspend}
  podSets:
    - forEach: spec.replicatedJobs
      namePath: name
      template: template.spec.template
      count: >-
        item.?replicas.orValue(1)
        * min(item.template.spec.?parallelism.orValue(1), item.template.spec.?completions.orValue(2147483647))
      done: >-
        self.status.replicatedJobsStatus.filter(jobs, jobs.name == item.name)[0].succeeded
        * min(item.template.spec.?parallelism.orValue(1), item.template.spec.?completions.orValue(2147483647))
      # Jobs that wait for their turn are not awaited. Nor does the operator call a Job ready that has lost an index for
      # good, so one that may lose some counts once it has pods.
      ready: >-
        item.?replicas.orValue(1) == 0
        || self.status.replicatedJobsStatus.exists(jobs, jobs.name == item.name && jobs.?succeeded.orValue(0)
        + (has(item.template.spec.backoffLimitPerIndex) ? jobs.?active.orValue(0) : jobs.?ready.orValue(0))
        >= item.?replicas.orValue(1))
        || item.dependsOn.exists(on, self.status.replicatedJobsStatus.exists(jobs, jobs.name == on.name
        && jobs.?succeeded.orValue(0) + (on.status == 'Ready' ? jobs.?ready.orValue(0) : 0)
        < self.spec.replicatedJobs.filter(other, other.name == on.name)[0].?replicas.orValue(1)))
      podIndexLabel: batch.kubernetes.io/job-completion-index
      subGroupIndexLabel: jobset.sigs.k8s.io/job-index
      subGroupCount: item.?replicas.orValue(1)
  active: self.status.replicatedJobsStatus.exists(jobs, jobs.active > 0)
  succeeded: self.status.conditions.exists(c, c.type == 'Completed' && c.status == 'True')
  failed: &failed self.status.conditions.exists(c, c.type == 'Failed' && c.status == 'True')
  message: &message >-
    self.status.conditions.filter(c, c.type in ['Completed', 'Complete', 'Succeeded', 'Failed']
    && c.status == 'True')[0].message
  refuse:
    - &multikueue
      when: self.spec.managedBy == 'kueue.x-k8s.io/multikueue'
      field: spec.managedBy
      message: berth does not offer MultiKueue; remove this

- &kubeflow
  group: kubeflow.org
  version: v1
  kind: TFJob
  plural: tfjobs
  suspend: {path: spec.runPolicy.suspend}
  podSets:
    - &replicas
      forEach: spec.tfReplicaSpecs
      order: [Launcher, Chief, Master, PS, Worker, Evaluator]
      template: template
      count: item.?replicas.orValue(1)
      podIndexLabel: training.kubeflow.org/replica-index
  active: self.status.replicaStatuses.exists(role, self.status.replicaStatuses[role].active > 0)
  ready: self.status.conditions.exists(c, c.type == 'Running' && c.status == 'True')
  succeeded: self.status.conditions.exists(c, c.type == 'Succeeded' && c.status == 'True')
  failed: *failed
  message: *message
  priorityClassName: self.spec.runPolicy.schedulingPolicy.priorityClass
  refuse:
    - <<: *multikueue
      when: self.spec.runPolicy.managedBy == 'kueue.x-k8s.io/multikueue'
      field: spec.runPolicy.managedBy

- {<<: *kubeflow, kind: JAXJob, plural: jaxjobs, podSets: [{<<: *replicas, forEach: spec.jaxReplicaSpecs}]}
- {<<: *kubeflow, kind: PaddleJob, plural: paddlejobs, podSets: [{<<: *replicas, forEach: spec.paddleReplicaSpecs}]}
- {<<: *kubeflow, kind: PyTorchJob, plural: pytorchjobs, podSets: [{<<: *replicas, forEach: spec.pytorchReplicaSpecs}]}
- {<<: *kubeflow, kind: XGBoostJob, plural: xgboostjobs, podSets: [{<<: *replicas, forEach: spec.xgbReplicaSpecs}]}

- <<: *kubeflow
  version: v2beta1
  kind: MPIJob
  plural: mpijobs
  podSets:
    - <<: *replicas
      forEach: spec.mpiReplicaSpecs
      # One launcher and no workers by default.
      count: "item.?replicas.orValue(item == self.spec.mpiReplicaSpecs.?Launcher.orValue({}) ? 1 : 0)"
      # A launcher that also works takes the index 0.
      firstIndex: "self.spec.runLauncherAsWorker && item != self.spec.mpiReplicaSpecs.Launcher ? 1 : 0"

- group: trainer.kubeflow.org
  version: v1alpha1
  kind: TrainJob
  plural: trainjobs
  suspend: {path: spec.suspend, resumeSeparately: true}
  active: self.status.jobsStatus.exists(jobs, jobs.active > 0)
  succeeded: self.status.conditions.exists(c, c.type == 'Complete' && c.status == 'True')
  failed: *failed
  message: *message
  refuse: [*multikueue]

- group: ray.io
  version: v1
  kind: RayCluster
  plural: rayclusters
  suspend: {path: spec.suspend}
  podSets:
    - name: head
      template: spec.headGroupSpec.template
      addedContainers: &sidecars >-
        [self.spec.?rayClusterConfig.orValue(self.spec)].filter(cluster, cluster.?enableInTreeAutoscaling.orValue(false))
        .map(cluster, {'name': 'autoscaler', 'resources': cluster.?autoscalerOptions.?resources.orValue(
        {'requests': {'cpu': '500m', 'memory': '512Mi'}, 'limits': {'cpu': '500m', 'memory': '512Mi'}})})
        + [self.spec.?rayClusterConfig.orValue(self.spec).?historyServerOptions.orValue({})]
        .filter(server, has(server.collectorOptions))
        .map(server, {'name': 'collector', 'resources': server.collectorOptions.?resources.orValue(
        {'requests': {'cpu': '50m', 'memory': '64Mi'}, 'limits': {'cpu': '200m', 'memory': '256Mi'}})})
    - &workers
      forEach: spec.workerGroupSpecs
      namePath: groupName
      template: template
      addedContainers: >-
        [self.spec.?rayClusterSpec.or(self.spec.?rayClusterConfig).orValue(self.spec).historyServerOptions.collectorOptions]
        .map(options, {'name': 'collector', 'resources': options.?resources.orValue(
        {'requests': {'cpu': '50m', 'memory': '64Mi'}, 'limits': {'cpu': '200m', 'memory': '256Mi'}})})
      count: >-
        item.?suspend.orValue(false) ? 0
        : max(item.?minReplicas.orValue(0), min(item.?replicas.orValue(0), item.?maxReplicas.orValue(2147483647)))
        * max(item.?numOfHosts.orValue(1), 1)
  active: self.status.state == 'ready'
  ready: self.status.state == 'ready'
  refuse:
    - *multikueue
    - &autoscaling
      when: >-
        self.spec.?rayClusterSpec.or(self.spec.?rayClusterConfig).orValue(self.spec).enableInTreeAutoscaling
        && self.?metadata.?annotations.orValue({})[?'kueue.x-k8s.io/elastic-job'].orValue('') != 'true'
      field: spec.enableInTreeAutoscaling
      message: 'only an elastic job can change its size; add the annotation kueue.x-k8s.io/elastic-job: "true"'

- group: ray.io
  version: v1
  kind: RayJob
  plural: rayjobs
  suspend: {path: spec.suspend}
  podSets:
    - name: head
      template: spec.rayClusterSpec.headGroupSpec.template
      addedContainers: >-
        [self.spec.rayClusterSpec].filter(cluster, cluster.?enableInTreeAutoscaling.orValue(false))
        .map(cluster, {'name': 'autoscaler', 'resources': cluster.?autoscalerOptions.?resources.orValue(
        {'requests': {'cpu': '500m', 'memory': '512Mi'}, 'limits': {'cpu': '500m', 'memory': '512Mi'}})})
        + (self.spec.?submissionMode.orValue('') != 'SidecarMode' ? [] : [{'name': 'ray-job-submitter', 'resources':
        {'requests': {'cpu': '500m', 'memory': '200Mi'}, 'limits': {'cpu': '1', 'memory': '1Gi'}}}])
        + [self.spec.rayClusterSpec.?historyServerOptions.orValue({})].filter(server, has(server.collectorOptions))
        .map(server, {'name': 'collector', 'resources': server.collectorOptions.?resources.orValue(
        {'requests': {'cpu': '50m', 'memory': '64Mi'}, 'limits': {'cpu': '200m', 'memory': '256Mi'}})})
    - {<<: *workers, forEach: spec.rayClusterSpec.workerGroupSpecs}
    - name: submitter
      when: "!has(self.spec.submissionMode) || self.spec.submissionMode == 'K8sJobMode'"
      template: spec.submitterPodTemplate
      defaultTemplate: >-
        {'spec': {'restartPolicy': 'Never', 'containers': [{'name': 'ray-job-submitter',
        'image': self.spec.rayClusterSpec.headGroupSpec.template.spec.containers[0].?image.orValue(''),
        'resources': {'requests': {'cpu': '500m', 'memory': '200Mi'}, 'limits': {'cpu': '1', 'memory': '1Gi'}}}]}}
  # It runs on a cluster that has its own quota.
  ignored: size(self.spec.clusterSelector) > 0 && !has(self.spec.rayClusterSpec)
  active: "!(self.status.jobDeploymentStatus in ['', 'Suspended'])"
  ready: self.status.rayClusterStatus.state == 'ready'
  succeeded: self.status.jobDeploymentStatus == 'Complete' && self.status.jobStatus == 'SUCCEEDED'
  failed: self.status.jobDeploymentStatus in ['Complete', 'Failed', 'ValidationFailed']
  message: self.status.message
  refuse:
    - *multikueue
    - {<<: *autoscaling, field: spec.rayClusterSpec.enableInTreeAutoscaling}
    - when: "!has(self.spec.shutdownAfterJobFinishes) || !self.spec.shutdownAfterJobFinishes"
      field: spec.shutdownAfterJobFinishes
      message: set it to true, or the cluster would outlive its quota
    - when: size(self.spec.clusterSelector) > 0
      field: spec.clusterSelector
      message: a queued job has either a cluster of its own or a selector; remove one

- group: ray.io
  version: v1
  kind: RayService
  plural: rayservices
  suspend: {path: spec.rayClusterConfig.suspend}
  podSets:
    - {name: head, template: spec.rayClusterConfig.headGroupSpec.template, addedContainers: *sidecars}
    - {<<: *workers, forEach: spec.rayClusterConfig.workerGroupSpecs}
  # Once its cluster is gone, the operator names the next one, and then writes no status until that has a head.
  active: >-
    self.status.activeServiceStatus.rayClusterName != ''
    && self.status.?pendingServiceStatus.?rayClusterName.orValue('') == ''
  ready: self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
  refuse:
    - *multikueue
    - {<<: *autoscaling, field: spec.rayClusterConfig.enableInTreeAutoscaling}

- group: workload.codeflare.dev
  version: v1beta2
  kind: AppWrapper
  plural: appwrappers
  suspend: {path: spec.suspend}
  active: self.status.conditions.exists(c, c.type == 'QuotaReserved' && c.status == 'True')
  ready: self.status.conditions.exists(c, c.type == 'PodsReady' && c.status == 'True')
  succeeded: self.status.phase == 'Succeeded'
  failed: >-
    self.status.phase == 'Failed'
    && !self.status.?conditions.orValue([]).exists(c, c.type == 'ResourcesDeployed' && c.status == 'True')
  refuse: [*multikueue]

- group: sparkoperator.k8s.io
  version: v1beta2
  kind: SparkApplication
  plural: sparkapplications
  suspend: {path: spec.suspend}
  active: "!(self.status.applicationState.state in ['', 'SUSPENDED'])"
  ready: self.status.applicationState.state == 'RUNNING'
  succeeded: self.status.applicationState.state == 'COMPLETED'
  # From SUBMISSION_FAILED the operator either tries again or goes on to this.
  failed: self.status.applicationState.state == 'FAILED'
  message: self.status.applicationState.errorMessage
  refuse:
    - {when: self.spec.mode != 'cluster', field: spec.mode, message: only the mode cluster can be queued}
    - &dynamic
      when: self.spec.dynamicAllocation.enabled
      field: spec.dynamicAllocation.enabled
      message: a SparkApplication cannot be an elastic job; remove this, and set spec.executor.instances
    - <<: *dynamic
      when: "!(self.spec.sparkConf['spark.dynamicAllocation.enabled'] in ['false', 'False', 'FALSE'])"
      field: spec.sparkConf[spark.dynamicAllocation.enabled]
    - <<: *dynamic
      when: "!(self.spec.sparkConf['spark.streaming.dynamicAllocation.enabled'] in ['false', 'False', 'FALSE'])"
      field: spec.sparkConf[spark.streaming.dynamicAllocation.enabled]
