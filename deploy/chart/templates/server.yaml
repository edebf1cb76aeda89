{{- include "berth.defaults" . -}}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: ResourceQuota
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-critical-pods
  namespace: {{ toJson .Release.Namespace }}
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
  config.json: {{ toJson (toPrettyJson .Values.config) }}
kind: ConfigMap
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/component" "server" "app.kubernetes.io/name" "berth") (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/component" "conversion" "app.kubernetes.io/name" "berth") (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-conversion
  namespace: {{ toJson .Release.Namespace }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
spec:
  replicas: {{ toJson .Values.server.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: berth
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: {{ toJson (ternary 1 0 .Values.server.hostNetwork) }}
    type: RollingUpdate
  template:
    metadata:
      {{- with (mergeOverwrite (deepCopy .Values.server.podAnnotations) (dict "berth.dev/config-digest" (sha256sum (toPrettyJson .Values.config)))) }}
      annotations: {{ toJson . }}
      {{- end }}
      labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) .Values.server.podLabels (dict "app.kubernetes.io/component" "server" "app.kubernetes.io/name" "berth")) }}
    spec:
      {{- with .Values.server.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
      - args:
        - serve
        - {{ toJson (printf "%v%v" "--listen=[$(POD_IP)]:" .Values.server.port) }}
        - --namespace={{ .Release.Namespace }}
        - --certificates={{ .Values.certificates }}
        - --wiring={{ .Values.wiring }}
        - --config=/etc/berth/config.json
        {{- range $key, $value := .Values.server.extraArgs }}
        - {{ toJson $value }}
        {{- end }}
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
        {{- range $key, $value := .Values.server.env }}
        - {{ toJson $value }}
        {{- end }}
        image: {{ toJson (required "set image to the one that you built from deploy/Dockerfile" .Values.image) }}
        imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
        lifecycle:
          preStop:
            sleep:
              seconds: 3
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: {{ toJson .Values.server.port }}
            scheme: HTTPS
          periodSeconds: 10
          timeoutSeconds: 5
        name: server
        ports:
        - containerPort: {{ toJson .Values.server.port }}
          name: https
          protocol: TCP
        readinessProbe:
          failureThreshold: 5
          httpGet:
            path: /readyz
            port: {{ toJson .Values.server.port }}
            scheme: HTTPS
          periodSeconds: 2
          timeoutSeconds: 5
        resources: {{ toJson .Values.server.resources }}
        securityContext: {{ toJson .Values.server.securityContext }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/berth
          name: config
          readOnly: true
      {{- with .Values.server.hostNetwork }}
      hostNetwork: {{ toJson . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.server.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.server.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      securityContext: {{ toJson (ternary (ternary (omit .Values.server.podSecurityContext "runAsUser" "runAsGroup") .Values.server.podSecurityContext .Values.server.hostNetwork) .Values.server.podSecurityContext .Values.openshift.enabled) }}
      serviceAccountName: berth
      {{- with .Values.server.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.server.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
      volumes:
      - configMap:
          name: berth
        name: config
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: berth
  unhealthyPodEvictionPolicy: AlwaysAllow
