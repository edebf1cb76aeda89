{{- /*
The cluster's version, as the tag of a kube-scheduler image.

Without a cluster or --kube-version, Helm gives the version that it was built with, which always ends in ".0". Only a
real cluster, or a tool that passes its --api-versions, has the aggregation API.
*/}}
{{- define "berth.kubernetesVersion" }}
{{- $given := .Capabilities.KubeVersion.Version }}
{{- if and (regexMatch `^v[0-9]+\.[0-9]+\.0$` $given) (not (.Capabilities.APIVersions.Has "apiregistration.k8s.io/v1")) }}
{{- fail (printf "berth's scheduler must have the cluster's version, and %s may be only Helm's default; set scheduler.version, or pass --kube-version with a later patch release" $given) }}
{{- end }}
{{- $version := regexFind `[0-9]+\.[0-9]+(\.[0-9]+)?` $given }}
{{- print "v" $version (ternary ".0" "" (eq (len (splitList "." $version)) 2)) }}
{{- end }}
