{{- include "berth.defaults" . -}}
{{- if .Values.networkPolicy.enabled }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
spec:
  egress:
  - ports:
    {{- range $key, $value := .Values.networkPolicy.apiServerPorts }}
    - port: {{ toJson $value }}
      protocol: TCP
    {{- end }}
    {{- with .Values.networkPolicy.apiServer }}
    to: {{ toJson . }}
    {{- end }}
  - ports:
    - port: {{ toJson .Values.server.port }}
      protocol: TCP
    to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/component: server
          app.kubernetes.io/name: berth
  ingress:
  -
    {{- with .Values.networkPolicy.from }}
    from: {{ toJson . }}
    {{- end }}
    ports:
    - port: {{ toJson .Values.server.port }}
      protocol: TCP
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/component: server
          app.kubernetes.io/name: berth
    - podSelector:
        matchLabels:
          app.kubernetes.io/component: scheduler
          app.kubernetes.io/name: berth
    ports:
    - port: {{ toJson .Values.server.port }}
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/component: server
      app.kubernetes.io/name: berth
  policyTypes:
  - Ingress
  - Egress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
spec:
  egress:
  - ports:
    {{- range $key, $value := .Values.networkPolicy.apiServerPorts }}
    - port: {{ toJson $value }}
      protocol: TCP
    {{- end }}
    {{- with .Values.networkPolicy.apiServer }}
    to: {{ toJson . }}
    {{- end }}
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
      protocol: TCP
    - port: 5353
      protocol: UDP
    - port: 5353
      protocol: TCP
  - ports:
    - port: 9443
      protocol: TCP
    - port: {{ toJson .Values.server.port }}
      protocol: TCP
    to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/component: server
          app.kubernetes.io/name: berth
  {{- if .Values.server.hostNetwork }}
  - ports:
    - port: 9443
      protocol: TCP
    - port: {{ toJson .Values.server.port }}
      protocol: TCP
  {{- end }}
  ingress:
  -
    {{- with .Values.networkPolicy.from }}
    from: {{ toJson . }}
    {{- end }}
    ports:
    - port: 10259
      protocol: TCP
  podSelector:
    matchLabels:
      app.kubernetes.io/component: scheduler
      app.kubernetes.io/name: berth
  policyTypes:
  - Ingress
  - Egress
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
spec:
  egress:
  - ports:
    {{- range $key, $value := .Values.networkPolicy.apiServerPorts }}
    - port: {{ toJson $value }}
      protocol: TCP
    {{- end }}
    {{- with .Values.networkPolicy.apiServer }}
    to: {{ toJson . }}
    {{- end }}
  podSelector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: berth
  policyTypes:
  - Ingress
  - Egress
{{- end }}
