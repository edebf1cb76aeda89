# Generated from src/install. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
