{{- include "berth.defaults" . -}}
{{- if .Values.crds.enabled }}
{{- if (ne (.Values.config.berth).queueing false) }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: admissionchecks.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: {{ toJson .Release.Namespace }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: clusterqueues.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: {{ toJson .Release.Namespace }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: localqueues.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: {{ toJson .Release.Namespace }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: workloads.kueue.x-k8s.io
spec:
  conversion:
    strategy: Webhook
    webhook:
      clientConfig:
        service:
          name: berth-conversion
          namespace: {{ toJson .Release.Namespace }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
{{- end }}
{{- end }}
