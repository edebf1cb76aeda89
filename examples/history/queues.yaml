# A lab with 4 CPUs of its own, and 2 more to borrow. Its users take turns, and it has a budget for each month.
#
#   kubectl apply -f examples/history/queues.yaml
#   kubectl create -f examples/history/job.yaml
#   berth history -n lab
#   berth usage --by user
apiVersion: v1
kind: Namespace
metadata:
  name: lab
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: standard
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: campus
spec:
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: standard
      resources: [{name: cpu, nominalQuota: 2}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: lab
spec:
  cohortName: campus
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
  - coveredResources: [cpu]
    flavors:
    - name: standard
      resources: [{name: cpu, nominalQuota: 4}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: lab
  namespace: lab
spec:
  clusterQueue: lab
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: deadline
value: 100
---
apiVersion: berth.dev/v1
kind: QueuePolicy
metadata:
  name: lab
spec:
  runTime: {default: 1h, max: 24h}
  perUser:
    fairShare: true
    maxRunning: {cpu: 6}
    maxPending: 100
  priorityClasses: [deadline]
  budget:
    period: Month
    resourceHours: {cpu: 2000}
