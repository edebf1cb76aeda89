{{- include "berth.defaults" . -}}
{{- if .Values.crds.enabled }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
{{- end }}
