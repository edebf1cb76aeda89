{{- /* What the schema cannot say in words. This makes no object. */}}
{{- include "berth.defaults" . }}
{{- if and .Values.server.hostNetwork (eq (int .Values.server.port) 10250) }}
{{- fail "server.port: with server.hostNetwork, port 10250 is the kubelet's; choose another" }}
{{- end }}
