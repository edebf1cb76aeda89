# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: ResourceQuota
metadata:
  labels:
    app.kubernetes.io/name: berth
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
  labels:
    app.kubernetes.io/name: berth
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata:
  labels:
    app.kubernetes.io/component: server
    app.kubernetes.io/name: berth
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
  labels:
    app.kubernetes.io/component: conversion
    app.kubernetes.io/name: berth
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
  labels:
    app.kubernetes.io/name: berth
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
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        berth.dev/config-digest: {{ toJson (toPrettyJson .Values.config | sha256sum) }}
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
        - --namespace={{ .Release.Namespace }}
        - --certificates={{ .Values.certificates }}
        - --wiring={{ .Values.wiring }}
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
        resources: {{ toJson .Values.server.resources }}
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
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth
      tolerations: {{ toJson .Values.server.tolerations }}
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
  namespace: {{ toJson .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: berth
  unhealthyPodEvictionPolicy: AlwaysAllow
