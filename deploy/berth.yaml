# Its scheduler is for Kubernetes v1.34.3. For another: berth manifests --kubernetes-version VERSION
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: privileged
  name: berth-system
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: nodereports.berth.dev
spec:
  group: berth.dev
  names:
    kind: NodeReport
    plural: nodereports
    shortNames:
    - nr
    singular: nodereport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.settings.topologyPolicy
      name: Policy
      type: string
    - jsonPath: .spec.settings.topologyScope
      name: Scope
      type: string
    - jsonPath: .spec.freeSummary
      name: Free
      type: string
    - jsonPath: .spec.problems[0].message
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          What one kubelet is set to do and what it has handed out, as the node's berth
          agent read it.
        properties:
          spec:
            description: >-
              What one kubelet is set to do and what it has handed out. The node's agent
              writes it, under the node's name.
            properties:
              anchorRequest:
                description: The Node's annotation `berth.dev/anchor`, once the kubelet has followed it.
                type: string
              bootId:
                default: ""
                description: >-
                  The Node's `status.nodeInfo.bootID` when this was read. A report from another
                  boot is stale.
                type: string
              devices:
                additionalProperties:
                  properties:
                    devices:
                      default: []
                      description: In order of id. None is healthy while the plugin is not registered.
                      items:
                        properties:
                          healthy:
                            description: >-
                              The kubelet hides unhealthy devices, so those are listed only if the agent saw
                              them earlier.
                            type: boolean
                          id:
                            type: string
                          numa:
                            description: Empty if the plugin gives no affinity.
                            items:
                              format: uint32
                              minimum: 0.0
                              type: integer
                            type: array
                        required:
                        - healthy
                        - id
                        type: object
                      type: array
                    unseen:
                      default: 0
                      description: "How many more the Node's capacity counts: unhealthy devices that the agent never saw."
                      format: uint32
                      minimum: 0.0
                      type: integer
                  type: object
                description: "By resource name: every resource that a device plugin serves or has served here."
                type: object
              freeSummary:
                default: ""
                description: Free room per NUMA node, for people. Nothing is decided from it.
                type: string
              kubeletVersion:
                default: ""
                description: Such as `v1.34.3`.
                type: string
              nodeUid:
                default: ""
                description: The UID of the Node that this was read on. A report with another UID is stale.
                type: string
              numaNodes:
                default: []
                description: In ascending order of id.
                items:
                  properties:
                    cores:
                      default: []
                      description: The online cores, in ascending order of their lowest CPU.
                      items:
                        properties:
                          cpus:
                            description: The core's threads.
                            type: string
                          l3:
                            description: The id of its L3 cache, where sysfs shows one.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          socket:
                            format: uint32
                            minimum: 0.0
                            type: integer
                        required:
                        - cpus
                        - socket
                        type: object
                      type: array
                    distances:
                      default: []
                      description: To each NUMA node, in ascending order of id.
                      items:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      type: array
                    id:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    memory:
                      additionalProperties:
                        description: In bytes.
                        properties:
                          allocatable:
                            format: uint64
                            minimum: 0.0
                            type: integer
                          free:
                            format: uint64
                            minimum: 0.0
                            type: integer
                        required:
                        - allocatable
                        - free
                        type: object
                      description: |-
                        Under the Static memory policy: the Memory Manager's table by type (`memory`, `hugepages-1Gi`), as in its
                        checkpoint. So `free` leaves out what `Admitting` and `Ended` pods hold.
                      type: object
                    memoryAssignments:
                      default: 0
                      description: "Under the Static memory policy: the checkpoint's `numberOfAssignments`."
                      format: int64
                      type: integer
                    memoryGroup:
                      description: "Under the Static memory policy: the NUMA nodes that this one is used together with (the checkpoint's `cells`)."
                      items:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      type: array
                  required:
                  - id
                  type: object
                type: array
              pciBuses:
                additionalProperties:
                  format: int32
                  type: integer
                description: "On a machine with several NUMA nodes: that of each PCI bus, or of each device on a bus whose devices differ."
                type: object
              pods:
                additionalProperties:
                  properties:
                    containers:
                      additionalProperties:
                        properties:
                          cpus:
                            type: string
                          devices:
                            additionalProperties:
                              items:
                                type: string
                              type: array
                            description: Sorted device ids, by resource name.
                            type: object
                          init:
                            description: >-
                              Whether this is an init container other than a sidecar. Its memory is given
                              back when the next container starts.
                            type: boolean
                          memory:
                            items:
                              properties:
                                bytes:
                                  format: uint64
                                  minimum: 0.0
                                  type: integer
                                numa:
                                  items:
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  type: array
                                type:
                                  type: string
                              required:
                              - bytes
                              - numa
                              - type
                              type: object
                            type: array
                        type: object
                      description: |-
                        By container name, init containers included, as in the checkpoints. What a later container reused from an init
                        container is listed under both.
                      type: object
                    name:
                      default: ""
                      type: string
                    namespace:
                      default: ""
                      description: Empty where the agent does not know it.
                      type: string
                    state:
                      description: |-
                        `Admitting`: the kubelet may be halfway through this pod. `Admitted`: read after its admission had finished.
                        `Ended`: no longer active, so the kubelet frees its holdings before the next admission.
                      enum:
                      - Admitting
                      - Admitted
                      - Ended
                      type: string
                  required:
                  - state
                  type: object
                description: |-
                  By the UID that the kubelet uses: every pod that holds something in a checkpoint, and every admitted, live
                  pod that is Guaranteed or has a limit on an extended resource.
                type: object
              problems:
                description: >-
                  Why this report cannot be relied on. While there is one, the node takes no pod
                  that it might pin.
                items:
                  properties:
                    message:
                      description: What is wrong, and the way out.
                      type: string
                    reason:
                      description: A CamelCase word, such as `CorruptCheckpoint` or `KubeletDown`.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                type: array
              reservedCpus:
                description: CPUs that the static policy never hands out.
                type: string
              settings:
                default:
                  cpuPolicy: ""
                  memoryPolicy: ""
                  topologyPolicy: ""
                  topologyScope: ""
                description: >-
                  In the kubelet's own spellings, with its defaults filled in. Empty where the
                  agent could not tell.
                properties:
                  allowedUnsafeSysctls:
                    description: Names, or patterns that end in `*`. Absent where the agent could not tell.
                    items:
                      type: string
                    nullable: true
                    type: array
                  cpuOptions:
                    additionalProperties:
                      type: string
                    type: object
                  cpuPolicy:
                    default: ""
                    type: string
                  featureGates:
                    additionalProperties:
                      type: boolean
                    description: The feature gates that are set explicitly.
                    type: object
                  memoryPolicy:
                    default: ""
                    type: string
                  topologyOptions:
                    additionalProperties:
                      type: string
                    type: object
                  topologyPolicy:
                    default: ""
                    type: string
                  topologyScope:
                    default: ""
                    type: string
                type: object
              sharedCpus:
                description: |-
                  The CPU checkpoint's `defaultCpuSet`. On hybrid processors the kubelet can hand out a CPU twice, and counts it
                  as free once either holder has ended.
                type: string
            type: object
        required:
        - spec
        title: NodeReport
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: jobkinds.berth.dev
spec:
  group: berth.dev
  names:
    kind: JobKind
    plural: jobkinds
    singular: jobkind
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.kind
      name: Kind
      type: string
    - jsonPath: .status.conditions[0].status
      name: Active
      type: string
    - jsonPath: .status.conditions[0].message
      name: Why
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          How to queue a custom kind. Its name is that of the kind's
          CustomResourceDefinition.
        properties:
          spec:
            description: >-
              Expressions are CEL, in which `self` is the job. A condition that reads a
              missing field is false.
            properties:
              active:
                description: >-
                  Whether it still has pods. An evicted job holds its quota until this is false.
                  Unset means never.
                nullable: true
                type: string
              failed:
                description: Whether it has ended badly.
                nullable: true
                type: string
              group:
                type: string
              ignored:
                description: Whether it runs outside the queues although it names one.
                nullable: true
                type: string
              kind:
                type: string
              message:
                description: The text for the Finished condition of its Workload.
                nullable: true
                type: string
              plural:
                type: string
              podSets:
                default: []
                items:
                  description: >-
                    One pod set, or one for each entry of a list or a map. In its expressions,
                    `item` is that entry.
                  properties:
                    addedContainers:
                      description: >-
                        An expression for a list of containers that the kind's controller adds to each
                        pod.
                      nullable: true
                      type: string
                    count:
                      description: An expression for the most pods that run at once. The default is 1.
                      nullable: true
                      type: string
                    defaultTemplate:
                      description: An expression for the template that the kind's controller uses if there is none.
                      nullable: true
                      type: string
                    done:
                      description: >-
                        An expression for the pods that are done and will not be replaced. Their quota
                        is freed.
                      nullable: true
                      type: string
                    firstIndex:
                      description: An expression for the number of its first pod. The default is 0.
                      nullable: true
                      type: string
                    forEach:
                      description: The path of a list or a map. The other paths then start at each entry.
                      nullable: true
                      type: string
                    name:
                      description: Its name, without forEach. The default is main.
                      nullable: true
                      type: string
                    namePath:
                      description: The path of an entry's name. A map's entries are named by their keys without it.
                      nullable: true
                      type: string
                    order:
                      description: The keys of a map that come first. The others follow in alphabetical order.
                      items:
                        type: string
                      maxItems: 18
                      type: array
                    podIndexLabel:
                      description: >-
                        The label that numbers its pods, so that neighbours in rank are placed near
                        each other.
                      nullable: true
                      type: string
                    ready:
                      description: Whether its pods are ready. The job is ready only if every pod set is.
                      nullable: true
                      type: string
                    subGroupCount:
                      description: An expression for the number of those groups.
                      nullable: true
                      type: string
                    subGroupIndexLabel:
                      description: The label that numbers groups of pods within the pod set.
                      nullable: true
                      type: string
                    template:
                      default: ""
                      description: The path of its pod template.
                      type: string
                    when:
                      description: Whether the job has this pod set. Unset means always.
                      nullable: true
                      type: string
                  type: object
                maxItems: 18
                type: array
              priorityClassName:
                description: The name of a PriorityClass that goes before those of its pod templates.
                nullable: true
                type: string
              ready:
                description: Whether all of its pods are ready. Unset means always.
                nullable: true
                type: string
              refuse:
                description: Jobs that cannot be queued.
                items:
                  properties:
                    field:
                      description: The field to name.
                      maxLength: 256
                      type: string
                    message:
                      description: What is wrong, and the way out.
                      maxLength: 1024
                      type: string
                    when:
                      description: Whether to refuse the job.
                      type: string
                  required:
                  - field
                  - message
                  - when
                  type: object
                maxItems: 16
                type: array
              succeeded:
                description: Whether it has ended well.
                nullable: true
                type: string
              suspend:
                description: The field that tells the kind's controller to run no pods.
                properties:
                  path:
                    description: Such as spec.suspend.
                    type: string
                  resumeSeparately:
                    description: Write the pod templates first, and resume the job in a second request.
                    type: boolean
                  runningValue:
                    description: "With suspendedValue: its value while the job runs."
                    nullable: true
                    type: string
                  suspendedValue:
                    description: "For a field that holds text and not a boolean: its value while the job waits."
                    nullable: true
                    type: string
                required:
                - path
                type: object
              version:
                type: string
            required:
            - group
            - kind
            - plural
            - suspend
            - version
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: Active says whether berth queues the kind, or why not.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              missingRights:
                default: []
                description: >-
                  What berth's service account still has to be granted, such as "patch
                  simulations.example.com".
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: JobKind
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: queuepolicies.berth.dev
spec:
  group: berth.dev
  names:
    kind: QueuePolicy
    plural: queuepolicies
    shortNames:
    - qp
    singular: queuepolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Active
      type: string
    - jsonPath: .spec.backfill
      name: Backfill
      type: boolean
    - jsonPath: .spec.runTime.default
      name: Default Time
      type: string
    - jsonPath: .spec.runTime.max
      name: Max Time
      type: string
    - jsonPath: .spec.perUser.fairShare
      name: Fair Share
      type: boolean
    - jsonPath: .status.usage.budget.summary
      name: Budget Spent
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[0].message
      name: Why
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Time limits, backfill, limits for each user and a budget for the ClusterQueue
          of the same name.
        properties:
          spec:
            description: Durations are written like 90s, 10m or 1h30m.
            properties:
              backfill:
                default: false
                description: >-
                  The first job that cannot start gets a reserved start. Others go ahead only if
                  they do not delay it.
                type: boolean
              budget:
                description: >-
                  A job waits once the period's hours are spent, or if its time limit would
                  overrun them. Running jobs go on.
                nullable: true
                properties:
                  period:
                    default: Month
                    description: Periods follow the calendar in UTC. A week begins on Monday.
                    enum:
                    - Day
                    - Week
                    - Month
                    - Quarter
                    - Year
                    type: string
                  resourceHours:
                    additionalProperties:
                      pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                      x-kubernetes-int-or-string: true
                    description: "By resource: one unit for one hour counts 1."
                    type: object
                required:
                - resourceHours
                type: object
              minRunTime:
                description: How long a job runs before it may be preempted. Replaces berth.dev/min-run-time.
                nullable: true
                type: string
              perUser:
                description: How the queue is shared between those who submit jobs to it.
                nullable: true
                properties:
                  fairShare:
                    default: false
                    description: >-
                      Among jobs of equal priority, those of the user who has used least lately go
                      first.
                    type: boolean
                  halfLife:
                    description: After this long, past usage counts half. Unset means 168h.
                    nullable: true
                    type: string
                  maxPending:
                    description: A new job is refused while its user has this many waiting.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  maxRunning:
                    additionalProperties:
                      pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                      x-kubernetes-int-or-string: true
                    description: >-
                      The most quota that one user's jobs hold at once, by resource. The name jobs
                      counts the jobs themselves.
                    type: object
                type: object
              priorityClasses:
                description: >-
                  The only WorkloadPriorityClasses and PriorityClasses that jobs and their pods
                  may name. Unset allows all.
                items:
                  type: string
                maxItems: 64
                nullable: true
                type: array
              runTime:
                description: >-
                  Limits on how long a job runs. A job sets its own in the label
                  kueue.x-k8s.io/max-exec-time-seconds.
                nullable: true
                properties:
                  default:
                    description: The limit of a job that sets none. Unset means max.
                    nullable: true
                    type: string
                  max:
                    description: A job that sets a longer limit is refused.
                    nullable: true
                    type: string
                type: object
              starvationGuard:
                description: >-
                  How long a job may be overtaken before the queue waits for it. Replaces
                  berth.dev/starvation-guard.
                nullable: true
                type: string
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: Active says whether the policy is in force, or why not.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              defaultRunTimes:
                description: >-
                  The latest default time limits, oldest first. A running job keeps the one that
                  it was admitted under.
                items:
                  properties:
                    seconds:
                      description: Unset means no limit.
                      format: int32
                      nullable: true
                      type: integer
                    since:
                      format: date-time
                      type: string
                  required:
                  - since
                  type: object
                type: array
              usage:
                description: Only with a budget or fair share. After a restart, berth goes on from here.
                nullable: true
                properties:
                  asOf:
                    format: date-time
                    type: string
                  budget:
                    nullable: true
                    properties:
                      committedHours:
                        additionalProperties:
                          pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                          x-kubernetes-int-or-string: true
                        description: What running jobs may still spend within their time limits.
                        type: object
                      periodEnd:
                        format: date-time
                        type: string
                      periodStart:
                        format: date-time
                        type: string
                      spentHours:
                        additionalProperties:
                          pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                          x-kubernetes-int-or-string: true
                        type: object
                      summary:
                        description: For kubectl's column.
                        type: string
                    required:
                    - periodEnd
                    - periodStart
                    - summary
                    type: object
                  users:
                    description: Those who have used most, first. At most 256.
                    items:
                      properties:
                        decayedHours:
                          additionalProperties:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          description: Past usage by resource, in which each hour counts less the longer ago it was.
                          type: object
                        name:
                          type: string
                      required:
                      - decayedHours
                      - name
                      type: object
                    type: array
                required:
                - asOf
                type: object
            type: object
        required:
        - spec
        title: QueuePolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: reservations.berth.dev
spec:
  group: berth.dev
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.start
      name: Start
      type: string
    - jsonPath: .spec.duration
      name: Duration
      type: string
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.stillRunningCount
      name: Still Running
      type: integer
    - jsonPath: .status.conditions[0].message
      name: Why
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Sets quota aside for some jobs, or closes nodes to queued jobs, for a window of
          time.
        properties:
          spec:
            description: >-
              Give clusterQueue, flavor and resources for quota, or nodeSelector for
              maintenance.
            properties:
              clusterQueue:
                description: The ClusterQueue out of whose nominal quota the resources are set aside.
                nullable: true
                type: string
              duration:
                description: How long it stays open, such as 8h or 1h30m.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: write it in hours, minutes and seconds, like 48h or 1h30m
                  rule: self.matches('^([0-9]+([.][0-9]+)?[hms])+$')
              flavor:
                description: One of that queue's ResourceFlavors.
                nullable: true
                type: string
              namespaces:
                description: >-
                  The namespaces whose jobs may use the quota. By default, all that may use the
                  ClusterQueue.
                items:
                  type: string
                maxItems: 256
                type: array
              nodeSelector:
                description: |-
                  The nodes that take no queued job in the window: labels as in a Pod's nodeSelector, matchLabels and
                  matchExpressions, or nodeSelectorTerms. An empty one selects all nodes.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              resources:
                additionalProperties:
                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The quota for jobs with the label berth.dev/reservation, whose value is this
                  Reservation's name.
                maxProperties: 64
                minProperties: 1
                nullable: true
                type: object
              start:
                description: When the window opens, such as 2030-01-04T09:00:00Z.
                format: date-time
                type: string
              whenStillRunning:
                default: Evict
                description: |-
                  What happens to jobs that would be in the way at the start. Evict stops them in time, and queues them again.
                  Keep lets them run to their end.
                enum:
                - Evict
                - Keep
                type: string
            required:
            - duration
            - start
            type: object
            x-kubernetes-validations:
            - message: >-
                give clusterQueue, flavor and resources for quota, or only nodeSelector for
                maintenance
              rule: "has(self.nodeSelector) ? !has(self.clusterQueue) && !has(self.flavor) && !has(self.resources) : has(self.clusterQueue) && has(self.flavor) && has(self.resources)"
          status:
            nullable: true
            properties:
              conditions:
                description: Accepted says whether the Reservation can be met, and names the conflict if not.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              end:
                description: When the window closes.
                format: date-time
                type: string
              evicted:
                description: The first 64 Workloads that were evicted for it, as namespace/name.
                items:
                  type: string
                type: array
              nodes:
                description: How many nodes the nodeSelector matches.
                format: int32
                nullable: true
                type: integer
              phase:
                default: Upcoming
                enum:
                - Upcoming
                - Active
                - Ended
                - Refused
                type: string
              stillRunning:
                description: The first 64 of them.
                items:
                  properties:
                    action:
                      enum:
                      - Evict
                      - Keep
                      type: string
                    endsBy:
                      description: When its time limit and its grace period are over. Absent if it has no limit.
                      format: date-time
                      type: string
                    evictAt:
                      description: Early enough for its pods to have their grace period before the start.
                      format: date-time
                      type: string
                    namespace:
                      type: string
                    workload:
                      type: string
                  required:
                  - action
                  - namespace
                  - workload
                  type: object
                type: array
              stillRunningCount:
                default: 0
                description: How many jobs would be in the way at the start, or are now.
                format: int32
                type: integer
              used:
                additionalProperties:
                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                  x-kubernetes-int-or-string: true
                description: How much of the resources its own jobs hold.
                type: object
            type: object
        required:
        - spec
        title: Reservation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: historypages.berth.dev
spec:
  group: berth.dev
  names:
    kind: HistoryPage
    plural: historypages
    singular: historypage
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Records of this namespace's jobs, and its daily usage. Read them with berth
          history and berth usage.
        properties:
          spec:
            properties:
              format:
                default: 0
                description: >-
                  The version of the other fields' contents, which are JSON, compressed with gzip
                  and encoded in base64.
                format: uint32
                minimum: 0.0
                type: integer
              jobs:
                description: The jobs that have ended, one on each line.
                type: string
              progress:
                description: How far berth has counted.
                type: string
              usage:
                description: Resource time by day, namespace, ClusterQueue, user and flavor.
                type: string
            type: object
        required:
        - spec
        title: HistoryPage
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: clusterhistorypages.berth.dev
spec:
  group: berth.dev
  names:
    kind: ClusterHistoryPage
    plural: clusterhistorypages
    singular: clusterhistorypage
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The daily usage of all namespaces, deleted ones included. Read it with berth
          usage.
        properties:
          spec:
            properties:
              format:
                default: 0
                description: >-
                  The version of the other fields' contents, which are JSON, compressed with gzip
                  and encoded in base64.
                format: uint32
                minimum: 0.0
                type: integer
              jobs:
                description: The jobs that have ended, one on each line.
                type: string
              progress:
                description: How far berth has counted.
                type: string
              usage:
                description: Resource time by day, namespace, ClusterQueue, user and flavor.
                type: string
            type: object
        required:
        - spec
        title: ClusterHistoryPage
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: admissionchecks.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: berth-system
          path: /convert
          port: 9443
      conversionReviewVersions:
      - v1
  group: kueue.x-k8s.io
  names:
    kind: AdmissionCheck
    listKind: AdmissionCheckList
    plural: admissionchecks
    shortNames:
    - ac
    singular: admissioncheck
  scope: Cluster
  versions:
  - deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A condition besides quota that a Workload must meet, judged by the controller
          named here.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              controllerName:
                description: Who judges this check. berth itself serves kueue.x-k8s.io/provisioning-request.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: cannot change; create another AdmissionCheck instead
                  rule: self == oldSelf
              parameters:
                description: An object that holds settings for the controller.
                properties:
                  apiGroup:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    maxLength: 63
                    minLength: 1
                    type: string
                  name:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              retryDelayMinutes:
                description: Kept, but without effect, as in Kueue.
                format: int64
                type: integer
            required:
            - controllerName
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A condition besides quota that a Workload must meet, judged by the controller
          named here.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              controllerName:
                description: Who judges this check. berth itself serves kueue.x-k8s.io/provisioning-request.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: cannot change; create another AdmissionCheck instead
                  rule: self == oldSelf
              parameters:
                description: An object that holds settings for the controller.
                properties:
                  apiGroup:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    maxLength: 63
                    minLength: 1
                    type: string
                  name:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
            required:
            - controllerName
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: clusterqueues.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: berth-system
          path: /convert
          port: 9443
      conversionReviewVersions:
      - v1
  group: kueue.x-k8s.io
  names:
    kind: ClusterQueue
    listKind: ClusterQueueList
    plural: clusterqueues
    shortNames:
    - cq
    singular: clusterqueue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cohort
      name: Cohort
      type: string
    - jsonPath: .spec.queueingStrategy
      name: Strategy
      priority: 1
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      priority: 1
      type: integer
    deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A pool of quota, with the rules for who gets it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              admissionChecks:
                description: >-
                  AdmissionChecks for every flavor. If not empty, this replaces
                  admissionChecksStrategy.
                items:
                  maxLength: 316
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
              admissionChecksStrategy:
                description: The AdmissionChecks that must be Ready before a Workload with quota starts.
                properties:
                  admissionChecks:
                    items:
                      properties:
                        name:
                          maxLength: 316
                          minLength: 1
                          type: string
                        onFlavors:
                          description: Limits the check to Workloads on these flavors. Empty means all.
                          items:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - name
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - admissionChecks
                type: object
              admissionScope:
                properties:
                  admissionMode:
                    description: Whether LocalQueues that used less in the past go first.
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohort:
                description: The Cohort to borrow from and lend to. It need not exist as an object.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              concurrentAdmissionPolicy:
                description: For concurrent admission, which berth refuses.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              fairSharing:
                properties:
                  weight:
                    default: 1
                    description: The size of this member's share, relative to its siblings' weights.
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              flavorFungibility:
                default:
                  whenCanBorrow: MayStopSearch
                  whenCanPreempt: TryNextFlavor
                description: When to settle for a flavor that needs borrowing or preemption.
                properties:
                  preference:
                    description: >-
                      Which to prefer when every flavor needs one or the other. Both policies must be
                      TryNextFlavor.
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    default: MayStopSearch
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Borrow
                    type: string
                  whenCanPreempt:
                    default: TryNextFlavor
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    - Preempt
                    type: string
                type: object
              namespaceSelector:
                description: The namespaces that may use this queue. Unset matches none, and {} matches all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              preemption:
                default:
                  borrowWithinCohort:
                    policy: Never
                  reclaimWithinCohort: Never
                  withinClusterQueue: Never
                description: Whom a waiting Workload of this queue may evict.
                properties:
                  borrowWithinCohort:
                    default:
                      policy: Never
                    description: Victims in other queues when the waiting Workload itself has to borrow.
                    properties:
                      maxPriorityThreshold:
                        description: Spares Workloads of a higher priority than this.
                        format: int32
                        type: integer
                      policy:
                        default: Never
                        enum:
                        - Never
                        - LowerPriority
                        type: string
                    type: object
                  reclaimWithinCohort:
                    default: Never
                    description: Victims in other queues of the cohort that are borrowing.
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    type: string
                  withinClusterQueue:
                    default: Never
                    description: Victims in the same queue.
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    type: string
                type: object
              queueingStrategy:
                default: BestEffortFIFO
                description: >-
                  Under StrictFIFO a Workload that does not fit holds back those behind it. Under
                  BestEffortFIFO they may pass.
                enum:
                - StrictFIFO
                - BestEffortFIFO
                type: string
              resourceGroups:
                description: The quota. A resource or flavor may appear in one group only.
                items:
                  description: Resources that a pod set takes from one and the same flavor.
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: Tried in this order.
                      items:
                        properties:
                          name:
                            description: The name of a ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One entry per covered resource, in the same order.
                            items:
                              properties:
                                borrowingLimit:
                                  description: The most that may be borrowed on top of nominalQuota. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: The most that others may borrow from here. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  type: string
                                nominalQuota:
                                  description: The amount that is available without borrowing.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      each flavor must list every resource of coveredResources and no other; a
                      nominalQuota of 0 is allowed
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.size() ==
                      self.coveredResources.size())
                maxItems: 16
                type: array
              stopPolicy:
                default: None
                description: Hold stops admission. HoldAndDrain also evicts what runs.
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
          status:
            properties:
              admittedWorkloads:
                default: 0
                format: int32
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fairSharing:
                properties:
                  weightedShare:
                    description: >-
                      The largest borrowed part of any resource, in thousandths, divided by the
                      weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
              flavorsReservation:
                description: Held by Workloads with a reservation, admitted or not.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsUsage:
                description: Held by admitted Workloads.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                default: 0
                format: int32
                type: integer
              reservingWorkloads:
                default: 0
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.cohortName
      name: Cohort
      type: string
    - jsonPath: .spec.queueingStrategy
      name: Strategy
      priority: 1
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      priority: 1
      type: integer
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A pool of quota, with the rules for who gets it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              admissionChecksStrategy:
                description: The AdmissionChecks that must be Ready before a Workload with quota starts.
                properties:
                  admissionChecks:
                    items:
                      properties:
                        name:
                          maxLength: 316
                          minLength: 1
                          type: string
                        onFlavors:
                          description: Limits the check to Workloads on these flavors. Empty means all.
                          items:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - name
                      type: object
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                required:
                - admissionChecks
                type: object
              admissionScope:
                properties:
                  admissionMode:
                    description: Whether LocalQueues that used less in the past go first.
                    enum:
                    - UsageBasedAdmissionFairSharing
                    - NoAdmissionFairSharing
                    type: string
                required:
                - admissionMode
                type: object
              cohortName:
                description: The Cohort to borrow from and lend to. It need not exist as an object.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              concurrentAdmissionPolicy:
                description: For concurrent admission, which berth refuses.
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
              fairSharing:
                properties:
                  weight:
                    default: 1
                    description: The size of this member's share, relative to its siblings' weights.
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              flavorFungibility:
                default:
                  whenCanBorrow: MayStopSearch
                  whenCanPreempt: TryNextFlavor
                description: When to settle for a flavor that needs borrowing or preemption.
                properties:
                  preference:
                    description: >-
                      Which to prefer when every flavor needs one or the other. Both policies must be
                      TryNextFlavor.
                    enum:
                    - BorrowingOverPreemption
                    - PreemptionOverBorrowing
                    type: string
                  whenCanBorrow:
                    default: MayStopSearch
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                  whenCanPreempt:
                    default: TryNextFlavor
                    enum:
                    - MayStopSearch
                    - TryNextFlavor
                    type: string
                type: object
              namespaceSelector:
                description: The namespaces that may use this queue. Unset matches none, and {} matches all.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              preemption:
                default:
                  borrowWithinCohort:
                    policy: Never
                  reclaimWithinCohort: Never
                  withinClusterQueue: Never
                description: Whom a waiting Workload of this queue may evict.
                properties:
                  borrowWithinCohort:
                    default:
                      policy: Never
                    description: Victims in other queues when the waiting Workload itself has to borrow.
                    properties:
                      maxPriorityThreshold:
                        description: Spares Workloads of a higher priority than this.
                        format: int32
                        type: integer
                      policy:
                        default: Never
                        enum:
                        - Never
                        - LowerPriority
                        type: string
                    type: object
                  reclaimWithinCohort:
                    default: Never
                    description: Victims in other queues of the cohort that are borrowing.
                    enum:
                    - Never
                    - LowerPriority
                    - Any
                    type: string
                  withinClusterQueue:
                    default: Never
                    description: Victims in the same queue.
                    enum:
                    - Never
                    - LowerPriority
                    - LowerOrNewerEqualPriority
                    type: string
                type: object
              queueingStrategy:
                default: BestEffortFIFO
                description: >-
                  Under StrictFIFO a Workload that does not fit holds back those behind it. Under
                  BestEffortFIFO they may pass.
                enum:
                - StrictFIFO
                - BestEffortFIFO
                type: string
              resourceGroups:
                description: The quota. A resource or flavor may appear in one group only.
                items:
                  description: Resources that a pod set takes from one and the same flavor.
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: Tried in this order.
                      items:
                        properties:
                          name:
                            description: The name of a ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One entry per covered resource, in the same order.
                            items:
                              properties:
                                borrowingLimit:
                                  description: The most that may be borrowed on top of nominalQuota. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: The most that others may borrow from here. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  type: string
                                nominalQuota:
                                  description: The amount that is available without borrowing.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      each flavor must list every resource of coveredResources and no other; a
                      nominalQuota of 0 is allowed
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.size() ==
                      self.coveredResources.size())
                maxItems: 16
                type: array
              stopPolicy:
                default: None
                description: Hold stops admission. HoldAndDrain also evicts what runs.
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
          status:
            properties:
              admittedWorkloads:
                default: 0
                format: int32
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fairSharing:
                properties:
                  weightedShare:
                    description: >-
                      The largest borrowed part of any resource, in thousandths, divided by the
                      weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
              flavorsReservation:
                description: Held by Workloads with a reservation, admitted or not.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsUsage:
                description: Held by admitted Workloads.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                default: 0
                format: int32
                type: integer
              reservingWorkloads:
                default: 0
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: cohorts.kueue.x-k8s.io
spec:
  conversion:
    strategy: None
  group: kueue.x-k8s.io
  names:
    kind: Cohort
    listKind: CohortList
    plural: cohorts
    shortNames:
    - co
    singular: cohort
  scope: Cluster
  versions:
  - deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A group of ClusterQueues and other Cohorts that lend each other unused quota.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              fairSharing:
                properties:
                  weight:
                    default: 1
                    description: The size of this member's share, relative to its siblings' weights.
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              parentName:
                description: The Cohort above this one. It need not exist as an object.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: Quota that the members share, on top of their own.
                items:
                  description: Resources that a pod set takes from one and the same flavor.
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: Tried in this order.
                      items:
                        properties:
                          name:
                            description: The name of a ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One entry per covered resource, in the same order.
                            items:
                              properties:
                                borrowingLimit:
                                  description: The most that may be borrowed on top of nominalQuota. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: The most that others may borrow from here. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  type: string
                                nominalQuota:
                                  description: The amount that is available without borrowing.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      each flavor must list every resource of coveredResources and no other; a
                      nominalQuota of 0 is allowed
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.size() ==
                      self.coveredResources.size())
                maxItems: 16
                type: array
            type: object
          status:
            properties:
              fairSharing:
                properties:
                  weightedShare:
                    description: >-
                      The largest borrowed part of any resource, in thousandths, divided by the
                      weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: A group of ClusterQueues and other Cohorts that lend each other unused quota.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              fairSharing:
                properties:
                  weight:
                    default: 1
                    description: The size of this member's share, relative to its siblings' weights.
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              parentName:
                description: The Cohort above this one. It need not exist as an object.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              resourceGroups:
                description: Quota that the members share, on top of their own.
                items:
                  description: Resources that a pod set takes from one and the same flavor.
                  properties:
                    coveredResources:
                      items:
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    flavors:
                      description: Tried in this order.
                      items:
                        properties:
                          name:
                            description: The name of a ResourceFlavor.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          resources:
                            description: One entry per covered resource, in the same order.
                            items:
                              properties:
                                borrowingLimit:
                                  description: The most that may be borrowed on top of nominalQuota. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                lendingLimit:
                                  description: The most that others may borrow from here. Unset means no limit.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                                name:
                                  type: string
                                nominalQuota:
                                  description: The amount that is available without borrowing.
                                  pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                                  x-kubernetes-int-or-string: true
                              required:
                              - name
                              - nominalQuota
                              type: object
                            maxItems: 64
                            minItems: 1
                            type: array
                            x-kubernetes-list-map-keys:
                            - name
                            x-kubernetes-list-type: map
                        required:
                        - name
                        - resources
                        type: object
                      maxItems: 64
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - coveredResources
                  - flavors
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      each flavor must list every resource of coveredResources and no other; a
                      nominalQuota of 0 is allowed
                    rule: >-
                      self.flavors.all(flavor, flavor.resources.size() ==
                      self.coveredResources.size())
                maxItems: 16
                type: array
            type: object
          status:
            properties:
              fairSharing:
                properties:
                  weightedShare:
                    description: >-
                      The largest borrowed part of any resource, in thousandths, divided by the
                      weight.
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: localqueues.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: berth-system
          path: /convert
          port: 9443
      conversionReviewVersions:
      - v1
  group: kueue.x-k8s.io
  names:
    kind: LocalQueue
    listKind: LocalQueueList
    plural: localqueues
    shortNames:
    - queue
    - queues
    - lq
    singular: localqueue
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: integer
    deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A namespace's way into a ClusterQueue. Jobs name it in the label
          kueue.x-k8s.io/queue-name.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusterQueue:
                description: The ClusterQueue whose quota this queue uses.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: cannot change; create another LocalQueue instead
                  rule: self == oldSelf
              fairSharing:
                properties:
                  weight:
                    default: 1
                    description: The size of this member's share, relative to its siblings' weights.
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              stopPolicy:
                default: None
                description: Hold stops admission. HoldAndDrain also evicts what runs.
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
          status:
            properties:
              admittedWorkloads:
                default: 0
                format: int32
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fairSharing:
                properties:
                  admissionFairSharingStatus:
                    description: Past usage, which fades with the configured half-life.
                    properties:
                      consumedResources:
                        additionalProperties:
                          pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                          x-kubernetes-int-or-string: true
                        type: object
                      lastUpdate:
                        format: date-time
                        type: string
                    required:
                    - consumedResources
                    - lastUpdate
                    type: object
                  weightedShare:
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
              flavorUsage:
                description: Held by admitted Workloads.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsReservation:
                description: Held by Workloads with a reservation, admitted or not.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                default: 0
                format: int32
                type: integer
              reservingWorkloads:
                default: 0
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterQueue
      name: ClusterQueue
      type: string
    - jsonPath: .status.pendingWorkloads
      name: Pending Workloads
      type: integer
    - jsonPath: .status.admittedWorkloads
      name: Admitted Workloads
      type: integer
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A namespace's way into a ClusterQueue. Jobs name it in the label
          kueue.x-k8s.io/queue-name.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              clusterQueue:
                description: The ClusterQueue whose quota this queue uses.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                x-kubernetes-validations:
                - message: cannot change; create another LocalQueue instead
                  rule: self == oldSelf
              fairSharing:
                properties:
                  weight:
                    default: 1
                    description: The size of this member's share, relative to its siblings' weights.
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              stopPolicy:
                default: None
                description: Hold stops admission. HoldAndDrain also evicts what runs.
                enum:
                - None
                - Hold
                - HoldAndDrain
                type: string
            type: object
          status:
            properties:
              admittedWorkloads:
                default: 0
                format: int32
                type: integer
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              fairSharing:
                properties:
                  admissionFairSharingStatus:
                    description: Past usage, which fades with the configured half-life.
                    properties:
                      consumedResources:
                        additionalProperties:
                          pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                          x-kubernetes-int-or-string: true
                        type: object
                      lastUpdate:
                        format: date-time
                        type: string
                    required:
                    - consumedResources
                    - lastUpdate
                    type: object
                  weightedShare:
                    format: int64
                    type: integer
                required:
                - weightedShare
                type: object
              flavorsReservation:
                description: Held by Workloads with a reservation, admitted or not.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              flavorsUsage:
                description: Held by admitted Workloads.
                items:
                  properties:
                    name:
                      type: string
                    resources:
                      items:
                        properties:
                          borrowed:
                            description: The part of the total above the nominal quota. Only ClusterQueues report it.
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          name:
                            type: string
                          total:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-map-keys:
                      - name
                      x-kubernetes-list-type: map
                  required:
                  - name
                  - resources
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              pendingWorkloads:
                default: 0
                format: int32
                type: integer
              reservingWorkloads:
                default: 0
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: provisioningrequestconfigs.kueue.x-k8s.io
spec:
  conversion:
    strategy: None
  group: kueue.x-k8s.io
  names:
    kind: ProvisioningRequestConfig
    listKind: ProvisioningRequestConfigList
    plural: provisioningrequestconfigs
    shortNames:
    - prc
    singular: provisioningrequestconfig
  scope: Cluster
  versions:
  - deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: How an AdmissionCheck asks the cluster autoscaler for nodes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              managedResources:
                description: Only pod sets that request one of these are provisioned. Empty means all.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  maxLength: 255
                  type: string
                description: Copied to every request.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: Which pod sets are asked for as one.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: Steers the pods to the nodes that were provisioned for them.
                properties:
                  nodeSelector:
                    items:
                      properties:
                        key:
                          description: A node label.
                          maxLength: 317
                          minLength: 1
                          type: string
                        valueFromProvisioningClassDetail:
                          description: >-
                            The entry of the request's status.provisioningClassDetails that holds the
                            label's value.
                          maxLength: 32768
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                    x-kubernetes-list-map-keys:
                    - key
                    x-kubernetes-list-type: map
                type: object
              provisioningClassName:
                description: The autoscaler's way of provisioning.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              retryStrategy:
                default:
                  backoffBaseSeconds: 60
                  backoffLimitCount: 3
                  backoffMaxSeconds: 1800
                description: >-
                  After a failed request, the wait starts at the base and doubles up to the
                  maximum.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    format: int32
                    minimum: 0
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: Retries before the Workload is deactivated.
                    format: int32
                    minimum: 0
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    format: int32
                    minimum: 0
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
        type: object
    served: true
    storage: false
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: How an AdmissionCheck asks the cluster autoscaler for nodes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              managedResources:
                description: Only pod sets that request one of these are provisioned. Empty means all.
                items:
                  type: string
                maxItems: 100
                type: array
                x-kubernetes-list-type: set
              parameters:
                additionalProperties:
                  maxLength: 255
                  type: string
                description: Copied to every request.
                maxProperties: 100
                type: object
              podSetMergePolicy:
                description: Which pod sets are asked for as one.
                enum:
                - IdenticalPodTemplates
                - IdenticalWorkloadSchedulingRequirements
                type: string
              podSetUpdates:
                description: Steers the pods to the nodes that were provisioned for them.
                properties:
                  nodeSelector:
                    items:
                      properties:
                        key:
                          description: A node label.
                          maxLength: 317
                          minLength: 1
                          type: string
                        valueFromProvisioningClassDetail:
                          description: >-
                            The entry of the request's status.provisioningClassDetails that holds the
                            label's value.
                          maxLength: 32768
                          minLength: 1
                          type: string
                      required:
                      - key
                      - valueFromProvisioningClassDetail
                      type: object
                    maxItems: 8
                    type: array
                    x-kubernetes-list-map-keys:
                    - key
                    x-kubernetes-list-type: map
                type: object
              provisioningClassName:
                description: The autoscaler's way of provisioning.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              retryStrategy:
                default:
                  backoffBaseSeconds: 60
                  backoffLimitCount: 3
                  backoffMaxSeconds: 1800
                description: >-
                  After a failed request, the wait starts at the base and doubles up to the
                  maximum.
                properties:
                  backoffBaseSeconds:
                    default: 60
                    format: int32
                    minimum: 0
                    type: integer
                  backoffLimitCount:
                    default: 3
                    description: Retries before the Workload is deactivated.
                    format: int32
                    minimum: 0
                    type: integer
                  backoffMaxSeconds:
                    default: 1800
                    format: int32
                    minimum: 0
                    type: integer
                type: object
            required:
            - provisioningClassName
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: resourceflavors.kueue.x-k8s.io
spec:
  conversion:
    strategy: None
  group: kueue.x-k8s.io
  names:
    kind: ResourceFlavor
    listKind: ResourceFlavorList
    plural: resourceflavors
    shortNames:
    - flavor
    - flavors
    - rf
    singular: resourceflavor
  scope: Cluster
  versions:
  - deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A kind of node that quota is counted in, such as a GPU model or a spot pool.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              nodeLabels:
                additionalProperties:
                  type: string
                description: Labels of this flavor's nodes. An admitted job gets them as its node selector.
                maxProperties: 8
                type: object
                x-kubernetes-map-type: atomic
              nodeTaints:
                description: Taints that a job must tolerate to be given this flavor.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 8
                type: array
              tolerations:
                description: Tolerations that are added to an admitted job.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                maxItems: 8
                type: array
              topologyName:
                description: >-
                  The Topology of this flavor's nodes. With it, a job is admitted only once its
                  pods have a place.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            type: object
        type: object
    served: true
    storage: false
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: A kind of node that quota is counted in, such as a GPU model or a spot pool.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              nodeLabels:
                additionalProperties:
                  type: string
                description: Labels of this flavor's nodes. An admitted job gets them as its node selector.
                maxProperties: 8
                type: object
                x-kubernetes-map-type: atomic
              nodeTaints:
                description: Taints that a job must tolerate to be given this flavor.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 8
                type: array
              tolerations:
                description: Tolerations that are added to an admitted job.
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                maxItems: 8
                type: array
              topologyName:
                description: >-
                  The Topology of this flavor's nodes. With it, a job is admitted only once its
                  pods have a place.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            type: object
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: topologies.kueue.x-k8s.io
spec:
  conversion:
    strategy: None
  group: kueue.x-k8s.io
  names:
    kind: Topology
    listKind: TopologyList
    plural: topologies
    shortNames:
    - topo
    singular: topology
  scope: Cluster
  versions:
  - deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: How a cluster's nodes are grouped, such as into blocks and racks.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              levels:
                description: Widest first. They can change only if the host is and stays the last.
                items:
                  properties:
                    nodeLabel:
                      description: The node label whose value names the domain.
                      maxLength: 316
                      minLength: 1
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
            required:
            - levels
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: How a cluster's nodes are grouped, such as into blocks and racks.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              levels:
                description: Widest first. They can change only if the host is and stays the last.
                items:
                  properties:
                    nodeLabel:
                      description: The node label whose value names the domain.
                      maxLength: 316
                      minLength: 1
                      type: string
                  required:
                  - nodeLabel
                  type: object
                maxItems: 16
                minItems: 1
                type: array
            required:
            - levels
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: workloads.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: berth-system
          path: /convert
          port: 9443
      conversionReviewVersions:
      - v1
  group: kueue.x-k8s.io
  names:
    kind: Workload
    listKind: WorkloadList
    plural: workloads
    shortNames:
    - kwl
    - kueueworkload
    - kueueworkloads
    singular: workload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].status
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='QuotaReserved')].message
      name: Why
      priority: 1
      type: string
    deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: "One job's claim on quota: the unit that is queued, admitted and evicted."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              active:
                default: true
                description: Setting this to false evicts the Workload and keeps it out of the queue.
                type: boolean
              maximumExecutionTimeSeconds:
                description: The Workload is deactivated once it has been admitted for this long in all.
                format: int32
                minimum: 1
                type: integer
              podSets:
                description: The groups of identical pods, which are admitted together.
                items:
                  properties:
                    count:
                      default: 1
                      format: int32
                      minimum: 0
                      type: integer
                    minCount:
                      description: The fewest pods to start with when the full count does not fit.
                      format: int32
                      minimum: 1
                      type: integer
                    name:
                      default: main
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    template:
                      description: A pod template, as in a Job.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    topologyRequest:
                      description: >-
                        How close together a pod set's pods must be. Jobs say it in
                        `kueue.x-k8s.io/podset-*` annotations.
                      properties:
                        podIndexLabel:
                          maxLength: 317
                          type: string
                        podSetGroupName:
                          maxLength: 256
                          type: string
                        podSetSliceRequiredTopology:
                          maxLength: 63
                          type: string
                        podSetSliceSize:
                          format: int32
                          type: integer
                        podsetSliceRequiredTopologyConstraints:
                          items:
                            properties:
                              size:
                                format: int32
                                minimum: 1
                                type: integer
                              topology:
                                maxLength: 63
                                minLength: 1
                                type: string
                            required:
                            - topology
                            - size
                            type: object
                          maxItems: 3
                          type: array
                        preferred:
                          maxLength: 63
                          type: string
                        required:
                          maxLength: 63
                          type: string
                        subGroupCount:
                          format: int32
                          type: integer
                        subGroupIndexLabel:
                          maxLength: 317
                          type: string
                        unconstrained:
                          type: boolean
                      type: object
                  required:
                  - template
                  type: object
                maxItems: 18
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              preemptionGates:
                description: >-
                  The Workload preempts nothing until status.preemptionGates has each of these
                  open.
                items:
                  properties:
                    name:
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              priority:
                description: Higher values go first. Unset means 0.
                format: int32
                type: integer
              priorityClassName:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              priorityClassSource:
                description: The kind of class that priorityClassName names.
                enum:
                - kueue.x-k8s.io/workloadpriorityclass
                - scheduling.k8s.io/priorityclass
                - ""
                type: string
              queueName:
                description: A LocalQueue of the same namespace.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - podSets
            type: object
            x-kubernetes-validations:
            - message: priorityClassName needs priority; set it to the value of the class
              rule: has(self.priority) || !has(self.priorityClassName)
          status:
            properties:
              accumulatedPastExexcutionTimeSeconds:
                description: Time spent admitted before the current admission.
                format: int32
                type: integer
              admission:
                description: The quota that the Workload holds.
                properties:
                  clusterQueue:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  podSetAssignments:
                    items:
                      properties:
                        count:
                          description: The pods admitted. Unset means the pod set's count.
                          format: int32
                          minimum: 0
                          type: integer
                        delayedTopologyRequest:
                          enum:
                          - Pending
                          - Ready
                          type: string
                        flavors:
                          additionalProperties:
                            type: string
                          description: The flavor of each resource.
                          type: object
                        name:
                          default: main
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        resourceUsage:
                          additionalProperties:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          description: What the whole pod set took when it was admitted.
                          type: object
                        topologyAssignment:
                          description: How many pods go to each topology domain.
                          properties:
                            domains:
                              items:
                                properties:
                                  count:
                                    format: int32
                                    minimum: 1
                                    type: integer
                                  values:
                                    items:
                                      type: string
                                    maxItems: 16
                                    minItems: 1
                                    type: array
                                required:
                                - values
                                - count
                                type: object
                              type: array
                            levels:
                              items:
                                type: string
                              maxItems: 16
                              minItems: 1
                              type: array
                          required:
                          - levels
                          - domains
                          type: object
                      type: object
                    maxItems: 18
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              admissionChecks:
                items:
                  description: The verdict of one AdmissionCheck.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    name:
                      maxLength: 316
                      minLength: 1
                      type: string
                    podSetUpdates:
                      description: What to add to the job's pod templates when it starts.
                      items:
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            type: object
                          name:
                            description: The name of a pod set.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          nodeSelector:
                            additionalProperties:
                              type: string
                            type: object
                          tolerations:
                            items:
                              properties:
                                effect:
                                  type: string
                                key:
                                  type: string
                                operator:
                                  type: string
                                tolerationSeconds:
                                  format: int64
                                  type: integer
                                value:
                                  type: string
                              type: object
                            maxItems: 8
                            type: array
                        required:
                        - name
                        type: object
                      maxItems: 18
                      type: array
                    requeueAfterSeconds:
                      description: "With Retry: how long to wait, from lastTransitionTime."
                      format: int32
                      minimum: 0
                      type: integer
                    retryCount:
                      format: int32
                      minimum: 0
                      type: integer
                    state:
                      description: Retry evicts and requeues the Workload. Rejected deactivates it.
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                      type: string
                  required:
                  - name
                  - state
                  - lastTransitionTime
                  - message
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              clusterName:
                description: For MultiKueue, which berth refuses.
                maxLength: 256
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nominatedClusterNames:
                description: For MultiKueue, which berth refuses.
                items:
                  type: string
                maxItems: 20
                type: array
              preemptionGates:
                description: >-
                  The gates of spec.preemptionGates. One that is not listed is closed, and an
                  eviction closes all.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    name:
                      maxLength: 63
                      minLength: 1
                      type: string
                    position:
                      enum:
                      - Closed
                      - Open
                      type: string
                  required:
                  - name
                  - position
                  - lastTransitionTime
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              reclaimablePods:
                description: Pods that are done and will not be replaced. Their quota is free.
                items:
                  properties:
                    count:
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      description: The name of a pod set.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  - count
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              requeueState:
                description: The back-off after an eviction.
                properties:
                  count:
                    format: int32
                    minimum: 0
                    type: integer
                  requeueAt:
                    format: date-time
                    type: string
                type: object
              resourceRequests:
                description: What each pod set of a waiting Workload needs in all.
                items:
                  properties:
                    name:
                      description: The name of a pod set.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    resources:
                      additionalProperties:
                        pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedulingStats:
                properties:
                  evictions:
                    items:
                      properties:
                        count:
                          format: int32
                          minimum: 0
                          type: integer
                        reason:
                          maxLength: 316
                          type: string
                        underlyingCause:
                          maxLength: 316
                          type: string
                      required:
                      - reason
                      - underlyingCause
                      - count
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    x-kubernetes-list-type: map
                type: object
              unhealthyNodes:
                description: >-
                  Nodes of the topology assignment that have failed, while their pods await a new
                  place.
                items:
                  properties:
                    name:
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.queueName
      name: Queue
      type: string
    - jsonPath: .status.admission.clusterQueue
      name: Reserved in
      type: string
    - jsonPath: .status.conditions[?(@.type=='Admitted')].status
      name: Admitted
      type: string
    - jsonPath: .status.conditions[?(@.type=='Finished')].status
      name: Finished
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='QuotaReserved')].message
      name: Why
      priority: 1
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: "One job's claim on quota: the unit that is queued, admitted and evicted."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              active:
                default: true
                description: Setting this to false evicts the Workload and keeps it out of the queue.
                type: boolean
              maximumExecutionTimeSeconds:
                description: The Workload is deactivated once it has been admitted for this long in all.
                format: int32
                minimum: 1
                type: integer
              podSets:
                description: The groups of identical pods, which are admitted together.
                items:
                  properties:
                    count:
                      default: 1
                      format: int32
                      minimum: 0
                      type: integer
                    minCount:
                      description: The fewest pods to start with when the full count does not fit.
                      format: int32
                      minimum: 1
                      type: integer
                    name:
                      default: main
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    template:
                      description: A pod template, as in a Job.
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                    topologyRequest:
                      description: >-
                        How close together a pod set's pods must be. Jobs say it in
                        `kueue.x-k8s.io/podset-*` annotations.
                      properties:
                        podIndexLabel:
                          maxLength: 317
                          type: string
                        podSetGroupName:
                          maxLength: 256
                          type: string
                        podSetSliceRequiredTopology:
                          maxLength: 63
                          type: string
                        podSetSliceSize:
                          format: int32
                          type: integer
                        podsetSliceRequiredTopologyConstraints:
                          items:
                            properties:
                              size:
                                format: int32
                                minimum: 1
                                type: integer
                              topology:
                                maxLength: 63
                                minLength: 1
                                type: string
                            required:
                            - topology
                            - size
                            type: object
                          maxItems: 3
                          type: array
                        preferred:
                          maxLength: 63
                          type: string
                        required:
                          maxLength: 63
                          type: string
                        subGroupCount:
                          format: int32
                          type: integer
                        subGroupIndexLabel:
                          maxLength: 317
                          type: string
                        unconstrained:
                          type: boolean
                      type: object
                  required:
                  - template
                  type: object
                maxItems: 18
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              preemptionGates:
                description: >-
                  The Workload preempts nothing until status.preemptionGates has each of these
                  open.
                items:
                  properties:
                    name:
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              priority:
                description: Higher values go first. Unset means 0.
                format: int32
                type: integer
              priorityClassRef:
                description: Where the priority came from.
                properties:
                  group:
                    enum:
                    - kueue.x-k8s.io
                    - scheduling.k8s.io
                    type: string
                  kind:
                    enum:
                    - WorkloadPriorityClass
                    - PriorityClass
                    type: string
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - group
                - kind
                - name
                type: object
                x-kubernetes-validations:
                - message: >-
                    use group kueue.x-k8s.io with WorkloadPriorityClass, and scheduling.k8s.io with
                    PriorityClass
                  rule: (self.group == 'kueue.x-k8s.io') == (self.kind == 'WorkloadPriorityClass')
              queueName:
                description: A LocalQueue of the same namespace.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - podSets
            type: object
            x-kubernetes-validations:
            - message: priorityClassRef needs priority; set it to the value of the class
              rule: has(self.priority) || !has(self.priorityClassRef)
          status:
            properties:
              accumulatedPastExecutionTimeSeconds:
                description: Time spent admitted before the current admission.
                format: int32
                type: integer
              admission:
                description: The quota that the Workload holds.
                properties:
                  clusterQueue:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  podSetAssignments:
                    items:
                      properties:
                        count:
                          description: The pods admitted. Unset means the pod set's count.
                          format: int32
                          minimum: 0
                          type: integer
                        delayedTopologyRequest:
                          enum:
                          - Pending
                          - Ready
                          type: string
                        flavors:
                          additionalProperties:
                            type: string
                          description: The flavor of each resource.
                          type: object
                        name:
                          default: main
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        resourceUsage:
                          additionalProperties:
                            pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                            x-kubernetes-int-or-string: true
                          description: What the whole pod set took when it was admitted.
                          type: object
                        topologyAssignment:
                          description: How many pods go to each topology domain.
                          properties:
                            levels:
                              items:
                                type: string
                              maxItems: 16
                              minItems: 1
                              type: array
                            slices:
                              items:
                                description: A run of domains, with what they have in common written once.
                                properties:
                                  domainCount:
                                    format: int32
                                    minimum: 1
                                    type: integer
                                  podCounts:
                                    properties:
                                      individual:
                                        items:
                                          format: int32
                                          type: integer
                                        maxItems: 100000
                                        minItems: 1
                                        type: array
                                      universal:
                                        format: int32
                                        minimum: 1
                                        type: integer
                                    type: object
                                  valuesPerLevel:
                                    items:
                                      properties:
                                        individual:
                                          description: Each value is the prefix, one of the roots and the suffix.
                                          properties:
                                            prefix:
                                              maxLength: 63
                                              type: string
                                            roots:
                                              items:
                                                type: string
                                              maxItems: 100000
                                              minItems: 1
                                              type: array
                                            suffix:
                                              maxLength: 63
                                              type: string
                                          required:
                                          - roots
                                          type: object
                                        universal:
                                          maxLength: 63
                                          type: string
                                      type: object
                                    maxItems: 16
                                    minItems: 1
                                    type: array
                                required:
                                - domainCount
                                - valuesPerLevel
                                - podCounts
                                type: object
                              maxItems: 1000
                              type: array
                          required:
                          - levels
                          - slices
                          type: object
                      type: object
                    maxItems: 18
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              admissionChecks:
                items:
                  description: The verdict of one AdmissionCheck.
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    name:
                      maxLength: 316
                      minLength: 1
                      type: string
                    podSetUpdates:
                      description: What to add to the job's pod templates when it starts.
                      items:
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            type: object
                          name:
                            description: The name of a pod set.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          nodeSelector:
                            additionalProperties:
                              type: string
                            type: object
                          tolerations:
                            items:
                              properties:
                                effect:
                                  type: string
                                key:
                                  type: string
                                operator:
                                  type: string
                                tolerationSeconds:
                                  format: int64
                                  type: integer
                                value:
                                  type: string
                              type: object
                            maxItems: 8
                            type: array
                        required:
                        - name
                        type: object
                      maxItems: 18
                      type: array
                    requeueAfterSeconds:
                      description: "With Retry: how long to wait, from lastTransitionTime."
                      format: int32
                      minimum: 0
                      type: integer
                    retryCount:
                      format: int32
                      minimum: 0
                      type: integer
                    state:
                      description: Retry evicts and requeues the Workload. Rejected deactivates it.
                      enum:
                      - Pending
                      - Ready
                      - Retry
                      - Rejected
                      type: string
                  required:
                  - name
                  - state
                  - lastTransitionTime
                  - message
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              clusterName:
                description: For MultiKueue, which berth refuses.
                maxLength: 256
                type: string
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nominatedClusterNames:
                description: For MultiKueue, which berth refuses.
                items:
                  type: string
                maxItems: 20
                type: array
              preemptionGates:
                description: >-
                  The gates of spec.preemptionGates. One that is not listed is closed, and an
                  eviction closes all.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    name:
                      maxLength: 63
                      minLength: 1
                      type: string
                    position:
                      enum:
                      - Closed
                      - Open
                      type: string
                  required:
                  - name
                  - position
                  - lastTransitionTime
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              reclaimablePods:
                description: Pods that are done and will not be replaced. Their quota is free.
                items:
                  properties:
                    count:
                      format: int32
                      minimum: 0
                      type: integer
                    name:
                      description: The name of a pod set.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  - count
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              requeueState:
                description: The back-off after an eviction.
                properties:
                  count:
                    format: int32
                    minimum: 0
                    type: integer
                  requeueAt:
                    format: date-time
                    type: string
                type: object
              resourceRequests:
                description: What each pod set of a waiting Workload needs in all.
                items:
                  properties:
                    name:
                      description: The name of a pod set.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    resources:
                      additionalProperties:
                        pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 18
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedulingStats:
                properties:
                  evictions:
                    items:
                      properties:
                        count:
                          format: int32
                          minimum: 0
                          type: integer
                        reason:
                          maxLength: 316
                          type: string
                        underlyingCause:
                          maxLength: 316
                          type: string
                      required:
                      - reason
                      - underlyingCause
                      - count
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - reason
                    - underlyingCause
                    x-kubernetes-list-type: map
                type: object
              unhealthyNodes:
                description: >-
                  Nodes of the topology assignment that have failed, while their pods await a new
                  place.
                items:
                  properties:
                    name:
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            type: object
        type: object
    selectableFields:
    - jsonPath: .status.admission.clusterQueue
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: berth
  name: workloadpriorityclasses.kueue.x-k8s.io
spec:
  conversion:
    strategy: None
  group: kueue.x-k8s.io
  names:
    kind: WorkloadPriorityClass
    listKind: WorkloadPriorityClassList
    plural: workloadpriorityclasses
    shortNames:
    - wpc
    singular: workloadpriorityclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: integer
    deprecated: true
    deprecationWarning: kueue.x-k8s.io/v1beta1 is deprecated; use kueue.x-k8s.io/v1beta2
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          A named priority for queueing and preemption. It leaves the pods' own priority
          alone.
        properties:
          apiVersion:
            type: string
          description:
            description: When to use this class.
            maxLength: 2048
            type: string
          kind:
            type: string
          metadata:
            type: object
          value:
            description: Higher values go first.
            format: int32
            type: integer
        required:
        - value
        type: object
    served: true
    storage: false
  - additionalPrinterColumns:
    - jsonPath: .value
      name: Value
      type: integer
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A named priority for queueing and preemption. It leaves the pods' own priority
          alone.
        properties:
          apiVersion:
            type: string
          description:
            description: When to use this class.
            maxLength: 2048
            type: string
          kind:
            type: string
          metadata:
            type: object
          value:
            description: Higher values go first.
            format: int32
            type: integer
        required:
        - value
        type: object
    served: true
    storage: true
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-metrics-reader
rules:
- nonResourceURLs:
  - /metrics
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - pods/eviction
  - events
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - resourcequotas
  verbs:
  - list
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - nodereports
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceclaims
  - resourceclaimtemplates
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - get
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims/binding
  - resourceclaims/status
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors
  - topologies
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - list
  - watch
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - validatingwebhookconfigurations
  verbs:
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
- apiGroups:
  - apiregistration.k8s.io
  resources:
  - apiservices
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
  namespace: berth-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - update
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-webhooks
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - berth-placement
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-webhooks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-webhooks
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-certificates
  namespace: berth-system
rules:
- apiGroups:
  - ""
  resourceNames:
  - berth-tls
  - berth-scheduler-tls
  - berth-gate
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
  - update
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-certificates
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-certificates
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  - limitranges
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - list
  - watch
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts
  - localqueues
  - provisioningrequestconfigs
  - workloadpriorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - admissionchecks
  - clusterqueues
  - resourceflavors
  - topologies
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - admissionchecks/status
  - clusterqueues/status
  - cohorts/status
  - localqueues/status
  - workloads/status
  verbs:
  - patch
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies/status
  verbs:
  - patch
- apiGroups:
  - berth.dev
  resources:
  - reservations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - reservations/status
  verbs:
  - patch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads/finalizers
  verbs:
  - update
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ""
  resources:
  - podtemplates
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - historypages
  - clusterhistorypages
  verbs:
  - get
  - list
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - berth.dev
  resources:
  - jobkinds
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - jobkinds/status
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs/finalizers
  verbs:
  - update
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-queueing
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing-webhooks
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - berth-queueing
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - berth-default-queue
  - berth-charged-to
  - berth-deposed-leader
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - admissionchecks.kueue.x-k8s.io
  - clusterqueues.kueue.x-k8s.io
  - localqueues.kueue.x-k8s.io
  - workloads.kueue.x-k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - patch
- apiGroups:
  - apiregistration.k8s.io
  resourceNames:
  - v1beta1.visibility.kueue.x-k8s.io
  - v1beta2.visibility.kueue.x-k8s.io
  resources:
  - apiservices
  verbs:
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing-webhooks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-queueing-webhooks
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-authentication
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      rbac.kueue.x-k8s.io/batch-admin: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: kueue-batch-admin-role
---
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      rbac.kueue.x-k8s.io/batch-user: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: kueue-batch-user-role
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-clusterqueue-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-clusterqueue-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-cohort-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-cohort-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-localqueue-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-localqueue-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-resourceflavor-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-resourceflavor-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-topology-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-topology-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-workload-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-workload-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-queuepolicy-editor-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-queuepolicy-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-reservation-editor-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - reservations
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - reservations/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-reservation-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - reservations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - reservations/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-history-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - historypages
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-cluster-history-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - clusterhistorypages
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-job-editor-role
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-job-viewer-role
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-leaderworkerset-editor-role
rules:
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-leaderworkerset-viewer-role
rules:
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-jobset-editor-role
rules:
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-jobset-viewer-role
rules:
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-mpijob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-mpijob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-jaxjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-jaxjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-paddlejob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-paddlejob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-pytorchjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-pytorchjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-tfjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-tfjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-xgboostjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-xgboostjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-trainjob-editor-role
rules:
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-trainjob-viewer-role
rules:
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-raycluster-editor-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayclusters/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-raycluster-viewer-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-rayjob-editor-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-rayjob-viewer-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-rayservice-editor-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayservices
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayservices/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-rayservice-viewer-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayservices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayservices/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-appwrapper-editor-role
rules:
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-appwrapper-viewer-role
rules:
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-sparkapplication-editor-role
rules:
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-sparkapplication-viewer-role
rules:
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
  name: kueue-pending-workloads-cq-viewer-role
rules:
- apiGroups:
  - visibility.kueue.x-k8s.io
  resources:
  - clusterqueues/pendingworkloads
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
    rbac.kueue.x-k8s.io/batch-admin: "true"
    rbac.kueue.x-k8s.io/batch-user: "true"
  name: kueue-pending-workloads-lq-viewer-role
rules:
- apiGroups:
  - visibility.kueue.x-k8s.io
  resources:
  - localqueues/pendingworkloads
  verbs:
  - get
  - list
  - watch
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
spec:
  limited:
    lendablePercent: 75
    limitResponse:
      queuing:
        handSize: 4
        queueLengthLimit: 200
        queues: 16
      type: Queue
    nominalConcurrencyShares: 60
  type: Limited
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
spec:
  limited:
    lendablePercent: 75
    limitResponse:
      queuing:
        handSize: 4
        queueLengthLimit: 200
        queues: 16
      type: Queue
    nominalConcurrencyShares: 60
  type: Limited
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-leases
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 150
  priorityLevelConfiguration:
    name: leader-election
  rules:
  - resourceRules:
    - apiGroups:
      - coordination.k8s.io
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - leases
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth
        namespace: berth-system
    - kind: ServiceAccount
      serviceAccount:
        name: berth-scheduler
        namespace: berth-system
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 450
  priorityLevelConfiguration:
    name: node-high
  rules:
  - resourceRules:
    - apiGroups:
      - "*"
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - "*"
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth-agent
        namespace: berth-system
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-bindings
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 840
  priorityLevelConfiguration:
    name: berth-scheduler
  rules:
  - resourceRules:
    - apiGroups:
      - ""
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - pods/binding
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth
        namespace: berth-system
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 850
  priorityLevelConfiguration:
    name: berth
  rules:
  - resourceRules:
    - apiGroups:
      - "*"
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - "*"
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth
        namespace: berth-system
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 850
  priorityLevelConfiguration:
    name: berth-scheduler
  rules:
  - resourceRules:
    - apiGroups:
      - "*"
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - "*"
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth-scheduler
        namespace: berth-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  labels:
    app.kubernetes.io/name: berth
  name: berth-placement
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  labels:
    app.kubernetes.io/name: berth
  name: berth-placement
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent-own-node
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:berth-system:berth-agent'
    name: account
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - berth.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - nodereports
      scope: "*"
    - apiGroups:
      - coordination.k8s.io
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      - DELETE
      resources:
      - leases
      scope: "*"
  validations:
  - expression: "variables.node != '' && variables.name == (request.resource.resource == 'leases' ? variables.lease : variables.node)"
    message: >-
      an agent may write only the NodeReport and the Lease of the node that its pod
      runs on
    reason: Forbidden
  variables:
  - expression: >-
      request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    name: node
  - expression: "(object == null ? oldObject : object).metadata.name"
    name: name
  - expression: "size(variables.node) > 247 ? variables.node : 'agent.' + variables.node"
    name: lease
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent-own-node
spec:
  policyName: berth-agent-own-node
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    admissions.enforcer/disabled: "true"
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: v1beta1.visibility.kueue.x-k8s.io
spec:
  group: visibility.kueue.x-k8s.io
  groupPriorityMinimum: 100
  service:
    name: berth
    namespace: berth-system
    port: 9443
  version: v1beta1
  versionPriority: 100
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: v1beta2.visibility.kueue.x-k8s.io
spec:
  group: visibility.kueue.x-k8s.io
  groupPriorityMinimum: 100
  service:
    name: berth
    namespace: berth-system
    port: 9443
  version: v1beta2
  versionPriority: 100
---
apiVersion: v1
kind: ResourceQuota
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-critical-pods
  namespace: berth-system
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
    - operator: In
      scopeName: PriorityClass
      values:
      - system-cluster-critical
      - system-node-critical
---
apiVersion: v1
data:
  config.json: |-
    {
      "apiVersion": "config.kueue.x-k8s.io/v1beta2",
      "kind": "Configuration"
    }
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
  namespace: berth-system
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: berth
  name: berth
  namespace: berth-system
spec:
  ports:
  - name: https
    port: 9443
    protocol: TCP
    targetPort: https
  selector:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: berth
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: conversion
    app.kubernetes.io/name: berth
  name: berth-conversion
  namespace: berth-system
spec:
  ports:
  - name: https
    port: 9443
    protocol: TCP
    targetPort: https
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: berth
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
  namespace: berth-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: berth
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        berth.dev/config-digest: 0a2b5c86bebe4568805634d60b0d7acf0aa210d6a3a3506a3f09bc74c43599e4
      labels:
        app.kubernetes.io/component: server
        app.kubernetes.io/name: berth
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: server
                  app.kubernetes.io/name: berth
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - serve
        - --listen=[$(POD_IP)]:9443
        - --namespace=berth-system
        - --certificates=self-managed
        - --wiring=own-scheduler
        - --config=/etc/berth/config.json
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: status.podIP
        - name: HOSTNAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: metadata.name
        image: localhost/berth:0.1.0
        imagePullPolicy: IfNotPresent
        lifecycle:
          preStop:
            sleep:
              seconds: 3
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: 9443
            scheme: HTTPS
          periodSeconds: 10
          timeoutSeconds: 5
        name: server
        ports:
        - containerPort: 9443
          name: https
          protocol: TCP
        readinessProbe:
          failureThreshold: 5
          httpGet:
            path: /readyz
            port: 9443
            scheme: HTTPS
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 200m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/berth
          name: config
          readOnly: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      volumes:
      - configMap:
          name: berth
        name: config
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth
  namespace: berth-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: berth
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - nodereports
  verbs:
  - get
  - list
  - watch
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-agent
subjects:
- kind: ServiceAccount
  name: berth-agent
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
  namespace: berth-system
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-agent
subjects:
- kind: ServiceAccount
  name: berth-agent
  namespace: berth-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
  namespace: berth-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: berth
    spec:
      containers:
      - args:
        - agent
        - --node-name=$(NODE_NAME)
        - --namespace=berth-system
        - --host-root=/host
        - --sysfs=/host/sys
        - --pci-sysfs=/sys
        - --kubelet-dir=/host/var/lib/kubelet
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        image: localhost/berth:0.1.0
        imagePullPolicy: IfNotPresent
        name: agent
        resources:
          requests:
            cpu: 10m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /host/sys/devices/system
          name: sysfs
          readOnly: true
        - mountPath: /host/var/lib/kubelet
          mountPropagation: HostToContainer
          name: kubelet
          readOnly: true
        - mountPath: /host/var/lib/kubelet/device-plugins
          name: device-plugins
          readOnly: true
        - mountPath: /host/var/lib/kubelet/pods
          name: no-pods
          readOnly: true
        - mountPath: /host/var/lib/kubelet/plugins
          name: no-plugins
          readOnly: true
        - mountPath: /host/var/lib/kubelet/pki
          name: no-pki
          readOnly: true
      hostPID: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      securityContext:
        runAsUser: 0
        seLinuxOptions:
          type: spc_t
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth-agent
      tolerations:
      - operator: Exists
      volumes:
      - hostPath:
          path: /sys/devices/system
          type: Directory
        name: sysfs
      - hostPath:
          path: /var/lib/kubelet
          type: Directory
        name: kubelet
      - hostPath:
          path: /var/lib/kubelet/device-plugins
          type: Directory
        name: device-plugins
      - emptyDir: {}
        name: no-pods
      - emptyDir: {}
        name: no-plugins
      - emptyDir: {}
        name: no-pki
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-volume-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler-authentication
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-bindings
rules:
- apiGroups:
  - ""
  resources:
  - pods/binding
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-bindings
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-bindings
subjects:
- kind: ServiceAccount
  name: berth
  namespace: berth-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: berth-system
rules:
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - berth-scheduler
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: berth-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-scheduler
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: berth-system
---
apiVersion: v1
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    clientConnection:
      burst: 500
      qps: 300
    extenders:
    - enableHTTPS: true
      filterVerb: filter
      ignorable: false
      nodeCacheCapable: true
      preemptVerb: preempt
      prioritizeVerb: prioritize?relative
      tlsConfig:
        caFile: /etc/berth-tls/ca.crt
        certFile: /etc/berth-tls/tls.crt
        keyFile: /etc/berth-tls/tls.key
      urlPrefix: https://berth.berth-system.svc:9443/extender
      weight: 3
    - bindVerb: bind
      enableHTTPS: true
      ignorable: true
      nodeCacheCapable: true
      tlsConfig:
        caFile: /etc/berth-tls/ca.crt
        certFile: /etc/berth-tls/tls.crt
        keyFile: /etc/berth-tls/tls.key
      urlPrefix: https://berth.berth-system.svc:9443/extender
    kind: KubeSchedulerConfiguration
    leaderElection:
      resourceName: berth-scheduler
      resourceNamespace: berth-system
    percentageOfNodesToScore: 100
    profiles:
    - schedulerName: berth
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: berth-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: berth-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: scheduler
      app.kubernetes.io/name: berth
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        berth.dev/config-digest: 0a2b5c86bebe4568805634d60b0d7acf0aa210d6a3a3506a3f09bc74c43599e4
        berth.dev/scheduler-config-digest: 498baf5b6c92a1f6a1ade5a77601e0d56bb9d3acd34e3438b88940083211ccba
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/name: berth
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: scheduler
                  app.kubernetes.io/name: berth
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - args:
        - --config=/etc/berth/scheduler.yaml
        - --bind-address=$(POD_IP)
        command:
        - kube-scheduler
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: status.podIP
        image: registry.k8s.io/kube-scheduler:v1.34.3
        imagePullPolicy: IfNotPresent
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /livez
            port: 10259
            scheme: HTTPS
          periodSeconds: 10
          timeoutSeconds: 5
        name: scheduler
        readinessProbe:
          failureThreshold: 5
          httpGet:
            path: /readyz
            port: 10259
            scheme: HTTPS
          periodSeconds: 2
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/berth
          name: config
          readOnly: true
        - mountPath: /etc/berth-tls
          name: tls
          readOnly: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth-scheduler
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      volumes:
      - configMap:
          name: berth-scheduler
        name: config
      - name: tls
        secret:
          secretName: berth-scheduler-tls
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: berth-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: scheduler
      app.kubernetes.io/name: berth
  unhealthyPodEvictionPolicy: AlwaysAllow
