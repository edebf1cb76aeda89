{{- include "berth.defaults" . -}}
{{- if .Values.agent.enabled }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: ServiceAccount
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-agent
subjects:
- kind: ServiceAccount
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - patch
  - delete
{{- if .Values.openshift.enabled }}
- apiGroups:
  - security.openshift.io
  resourceNames:
  - privileged
  resources:
  - securitycontextconstraints
  verbs:
  - use
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-agent
subjects:
- kind: ServiceAccount
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: berth
  template:
    metadata:
      {{- with .Values.agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
      labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) .Values.agent.podLabels (dict "app.kubernetes.io/component" "agent" "app.kubernetes.io/name" "berth")) }}
    spec:
      {{- with .Values.agent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
      - args:
        - agent
        - --node-name=$(NODE_NAME)
        - --namespace={{ .Release.Namespace }}
        - --host-root=/host
        - --sysfs=/host/sys
        - --pci-sysfs=/sys
        {{- if (.Values.config.berth).steerKubelet }}
        - --steer-kubelet
        {{- end }}
        - {{ toJson (printf "%v%v" "--kubelet-dir=/host" (or .Values.agent.kubeletDir (ternary "/var/snap/microk8s/common/var/lib/kubelet" (ternary "/var/lib/k0s/kubelet" "/var/lib/kubelet" (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s")) (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s")))) }}
        {{- if .Values.agent.kubeletConfig }}
        - {{ toJson (printf "%v%v" "--kubelet-config=/host" .Values.agent.kubeletConfig) }}
        {{- end }}
        {{- if .Values.agent.kubeletConfigDir }}
        - {{ toJson (printf "%v%v" "--kubelet-config-dir=/host" .Values.agent.kubeletConfigDir) }}
        {{- end }}
        {{- if (or (has (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") (list "gke" "k0s" "microk8s" "openshift" "talos")) .Values.agent.kubeletConfig) }}
        - --restart-with-kubelet
        {{- end }}
        {{- range $key, $value := .Values.agent.extraArgs }}
        - {{ toJson $value }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        {{- range $key, $value := .Values.agent.env }}
        - {{ toJson $value }}
        {{- end }}
        image: {{ toJson (required "set image to the one that you built from deploy/Dockerfile" .Values.image) }}
        imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
        name: agent
        resources: {{ toJson .Values.agent.resources }}
        securityContext: {{ toJson .Values.agent.securityContext }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: {{ toJson (printf "%v%v" "/host" "/sys/devices/system") }}
          name: sysfs
          readOnly: true
        - mountPath: {{ toJson (printf "%v%v" "/host" (or .Values.agent.kubeletDir (ternary "/var/snap/microk8s/common/var/lib/kubelet" (ternary "/var/lib/k0s/kubelet" "/var/lib/kubelet" (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s")) (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s")))) }}
          mountPropagation: HostToContainer
          name: kubelet
          readOnly: true
        - mountPath: {{ toJson (printf "%v%v" "/host" "/var/lib/kubelet/device-plugins") }}
          name: device-plugins
          readOnly: {{ toJson (not (.Values.config.berth).steerKubelet) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" (printf "%v%v" (or .Values.agent.kubeletDir (ternary "/var/snap/microk8s/common/var/lib/kubelet" (ternary "/var/lib/k0s/kubelet" "/var/lib/kubelet" (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s")) (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s"))) "/pods")) }}
          name: no-pods
          readOnly: true
        - mountPath: {{ toJson (printf "%v%v" "/host" (printf "%v%v" (or .Values.agent.kubeletDir (ternary "/var/snap/microk8s/common/var/lib/kubelet" (ternary "/var/lib/k0s/kubelet" "/var/lib/kubelet" (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s")) (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s"))) "/plugins")) }}
          name: no-plugins
          readOnly: true
        {{- if (has (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") (list "kubeadm" "aks" "gke" "k0s" "openshift" "talos")) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" (printf "%v%v" (or .Values.agent.kubeletDir (ternary "/var/snap/microk8s/common/var/lib/kubelet" (ternary "/var/lib/k0s/kubelet" "/var/lib/kubelet" (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s")) (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s"))) "/pki")) }}
          name: no-pki
          readOnly: true
        {{- end }}
        {{- if .Values.agent.kubeletConfig }}
        - mountPath: {{ toJson (printf "%v%v" "/host" .Values.agent.kubeletConfig) }}
          name: kubelet-config
          readOnly: true
        {{- end }}
        {{- if .Values.agent.kubeletConfigDir }}
        - mountPath: {{ toJson (printf "%v%v" "/host" .Values.agent.kubeletConfigDir) }}
          name: kubelet-config-dir
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "aks") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/etc/default") }}
          name: config-0
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "eks") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/etc/kubernetes/kubelet") }}
          name: config-0
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "gke") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/home/kubernetes/kubelet-config.yaml") }}
          name: config-0
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/run/k0s/kubelet") }}
          name: config-0
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k3s") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d") }}
          name: config-0
          readOnly: true
        {{- end }}
        {{- if (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s") }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/var/snap/microk8s/current/args") }}
          name: flags
          readOnly: true
        {{- end }}
        {{- if (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "openshift") }}
        - mountPath: {{ toJson (printf "%v%v" "/host" (printf "%v%v" (or .Values.agent.kubeletDir (ternary "/var/snap/microk8s/common/var/lib/kubelet" (ternary "/var/lib/k0s/kubelet" "/var/lib/kubelet" (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s")) (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s"))) "/config.json")) }}
          name: no-credential
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "openshift") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/etc/kubernetes/kubelet.conf") }}
          name: config-0
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "openshift") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/etc/openshift/kubelet.conf.d") }}
          name: config-1
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "rke2") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d") }}
          name: config-0
          readOnly: true
        {{- end }}
        {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "talos") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
        - mountPath: {{ toJson (printf "%v%v" "/host" "/etc/kubernetes/kubelet.yaml") }}
          name: config-0
          readOnly: true
        {{- end }}
      hostPID: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.agent.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.agent.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      securityContext: {{ toJson .Values.agent.podSecurityContext }}
      serviceAccountName: berth-agent
      {{- with .Values.agent.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      volumes:
      - hostPath:
          path: /sys/devices/system
          type: Directory
        name: sysfs
      - hostPath:
          path: {{ toJson (or .Values.agent.kubeletDir (ternary "/var/snap/microk8s/common/var/lib/kubelet" (ternary "/var/lib/k0s/kubelet" "/var/lib/kubelet" (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s")) (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s"))) }}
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
      {{- if (has (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") (list "kubeadm" "aks" "gke" "k0s" "openshift" "talos")) }}
      - emptyDir: {}
        name: no-pki
      {{- end }}
      {{- if .Values.agent.kubeletConfig }}
      - hostPath:
          path: {{ toJson .Values.agent.kubeletConfig }}
          type: File
        name: kubelet-config
      {{- end }}
      {{- if .Values.agent.kubeletConfigDir }}
      - hostPath:
          path: {{ toJson .Values.agent.kubeletConfigDir }}
          type: Directory
        name: kubelet-config-dir
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "aks") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /etc/default
          type: Directory
        name: config-0
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "eks") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /etc/kubernetes/kubelet
          type: Directory
        name: config-0
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "gke") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /home/kubernetes/kubelet-config.yaml
          type: File
        name: config-0
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k0s") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /run/k0s/kubelet
          type: Directory
        name: config-0
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "k3s") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /var/lib/rancher/k3s/agent/etc/kubelet.conf.d
          type: Directory
        name: config-0
      {{- end }}
      {{- if (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "microk8s") }}
      - hostPath:
          path: /var/snap/microk8s/current/args
          type: Directory
        name: flags
      {{- end }}
      {{- if (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "openshift") }}
      - hostPath:
          path: /dev/null
          type: CharDevice
        name: no-credential
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "openshift") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /etc/kubernetes/kubelet.conf
          type: File
        name: config-0
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "openshift") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /etc/openshift/kubelet.conf.d
          type: DirectoryOrCreate
        name: config-1
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "rke2") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /var/lib/rancher/rke2/agent/etc/kubelet.conf.d
          type: Directory
        name: config-0
      {{- end }}
      {{- if (ternary (eq (or .Values.agent.platform (ternary "openshift" "" .Values.openshift.enabled) (regexFind "eks|gke|k0s|k3s|rke2" .Capabilities.KubeVersion.Version) "kubeadm") "talos") false (not (or .Values.agent.kubeletConfig .Values.agent.kubeletConfigDir))) }}
      - hostPath:
          path: /etc/kubernetes/kubelet.yaml
          type: File
        name: config-0
      {{- end }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
{{- end }}
