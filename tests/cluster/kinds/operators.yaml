# For each kind that is suspended: a job's spec, its pod sets, and the status that its operator would write.
template: &t
  metadata: {labels: {app: sample}}
  spec:
    restartPolicy: Never
    dnsPolicy: Default
    tolerations: [{key: own, operator: Exists}]
    containers: [{name: node, image: "nothing:1", resources: {requests: {cpu: 100m}}}]

JobSet:
  spec: &set
    replicatedJobs:
      - {name: driver, template: {spec: {template: *t}}}
      - name: node
        replicas: 2
        template:
          metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
          spec: {parallelism: 3, completions: 2, template: *t}
  podSets: driver=1 node=4
  running: {replicatedJobsStatus: [{name: driver, active: 1, ready: 1}, {name: node, active: 2, ready: 2}]}
  done: {conditions: [{type: Completed, status: "True", message: all done}]}

TrainingRuntime:
  spec: {mlPolicy: {numNodes: 1}, template: {spec: *set}}
TrainJob:
  spec: {runtimeRef: {name: sample, kind: TrainingRuntime}, trainer: {numNodes: 3}}
  podSets: driver=1 node=3
  running: {jobsStatus: [{name: driver, active: 1, ready: 1}, {name: node, active: 1, ready: 1}]}
  done: {conditions: [{type: Complete, status: "True"}]}

MPIJob: &kubeflow
  spec: {mpiReplicaSpecs: {Launcher: &one {template: *t}, Worker: &two {replicas: 2, template: *t}}}
  podSets: launcher=1 worker=2
  running: {replicaStatuses: {Launcher: {}, Worker: {active: 2}}, conditions: [{type: Running, status: "True"}]}
  done: {conditions: [{type: Succeeded, status: "True"}]}
TFJob:
  <<: *kubeflow
  spec: {tfReplicaSpecs: {Evaluator: *one, Chief: *one, PS: *one, Worker: *two}}
  podSets: chief=1 ps=1 worker=2 evaluator=1
PyTorchJob: {<<: *kubeflow, spec: {pytorchReplicaSpecs: {Master: *one, Worker: *two}}, podSets: master=1 worker=2}
XGBoostJob: {<<: *kubeflow, spec: {xgbReplicaSpecs: {Master: *one, Worker: *two}}, podSets: master=1 worker=2}
PaddleJob: {<<: *kubeflow, spec: {paddleReplicaSpecs: {Worker: *two}}, podSets: worker=2}
JAXJob: {<<: *kubeflow, spec: {jaxReplicaSpecs: {Worker: *two}}, podSets: worker=2}

RayCluster:
  spec: &ray
    headGroupSpec: {template: *t}
    workerGroupSpecs: [{groupName: Small, replicas: 1, numOfHosts: 2, template: *t}]
  podSets: head=1 small=2
  running: {state: ready}
RayJob:
  spec: {shutdownAfterJobFinishes: true, rayClusterSpec: *ray}
  podSets: head=1 small=2 submitter=1
  running: {jobDeploymentStatus: Running, rayClusterStatus: {state: ready}}
  done: {jobDeploymentStatus: Complete, jobStatus: SUCCEEDED}
RayService:
  spec: {rayClusterConfig: *ray}
  podSets: head=1 small=2
  running: {activeServiceStatus: {rayClusterName: a}, conditions: [{type: Ready, status: "True"}]}

AppWrapper:
  spec:
    components:
      - template: {apiVersion: v1, kind: ConfigMap}
      - template: {apiVersion: batch/v1, kind: Job, spec: {parallelism: 2, template: *t}}
      - {template: {apiVersion: example.com/v1, kind: Thing, pods: [*t]}, podSets: [{path: "template.pods[0]", replicas: 3}]}
  podSets: sample-0=2 sample-1=3
  running: {conditions: [{type: QuotaReserved, status: "True"}, {type: PodsReady, status: "True"}]}
  done: {phase: Succeeded}

SparkApplication:
  spec:
    mode: cluster
    driver: {coreRequest: 100m, memory: 512m}
    executor: {instances: 2, coreRequest: 100m, memory: 1g, labels: {app: sample}}
  podSets: driver=1 executor=2
  running: {applicationState: {state: RUNNING}, executorState: {a: RUNNING, b: COMPLETED}}
  done: {applicationState: {state: COMPLETED}}
