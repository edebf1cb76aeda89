# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
# `helm upgrade --reuse-values` puts the last release's defaults in the place of this chart's.
{{- define "berth.defaults" }}
{{- $defaults := fromJson `{
  "agent": {
    "affinity": {},
    "enabled": true,
    "env": [],
    "extraArgs": [],
    "kubeletConfig": "",
    "kubeletConfigDir": "",
    "kubeletDir": "",
    "nodeSelector": {
      "kubernetes.io/os": "linux"
    },
    "platform": "",
    "podAnnotations": {},
    "podLabels": {},
    "podSecurityContext": {
      "runAsUser": 0,
      "seLinuxOptions": {
        "type": "spc_t"
      },
      "seccompProfile": {
        "type": "RuntimeDefault"
      }
    },
    "priorityClassName": "system-node-critical",
    "resources": {
      "requests": {
        "cpu": "10m",
        "memory": "32Mi"
      }
    },
    "securityContext": {
      "allowPrivilegeEscalation": false,
      "capabilities": {
        "drop": [
          "ALL"
        ]
      },
      "readOnlyRootFilesystem": true
    },
    "tolerations": [
      {
        "operator": "Exists"
      }
    ]
  },
  "certificates": "self-managed",
  "commonLabels": {},
  "config": {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration"
  },
  "crds": {
    "enabled": true
  },
  "image": "",
  "imagePullPolicy": "IfNotPresent",
  "imagePullSecrets": [],
  "monitoring": {
    "enabled": false,
    "labels": {}
  },
  "networkPolicy": {
    "apiServer": [],
    "apiServerPorts": [
      443,
      6443
    ],
    "enabled": false,
    "from": []
  },
  "openshift": {
    "enabled": false
  },
  "scheduler": {
    "affinity": {
      "podAntiAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
          {
            "podAffinityTerm": {
              "labelSelector": {
                "matchLabels": {
                  "app.kubernetes.io/component": "scheduler",
                  "app.kubernetes.io/name": "berth"
                }
              },
              "topologyKey": "kubernetes.io/hostname"
            },
            "weight": 100
          }
        ]
      }
    },
    "config": {
      "clientConnection": {
        "burst": 500,
        "qps": 300
      }
    },
    "env": [],
    "extraArgs": [],
    "image": "",
    "nodeSelector": {},
    "podAnnotations": {},
    "podLabels": {},
    "podSecurityContext": {
      "runAsGroup": 65532,
      "runAsNonRoot": true,
      "runAsUser": 65532,
      "seccompProfile": {
        "type": "RuntimeDefault"
      }
    },
    "priorityClassName": "system-cluster-critical",
    "replicas": 2,
    "resources": {
      "requests": {
        "cpu": "100m",
        "memory": "128Mi"
      }
    },
    "securityContext": {
      "allowPrivilegeEscalation": false,
      "capabilities": {
        "drop": [
          "ALL"
        ]
      },
      "readOnlyRootFilesystem": true
    },
    "tolerations": [],
    "topologySpreadConstraints": [],
    "version": ""
  },
  "server": {
    "affinity": {
      "podAntiAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
          {
            "podAffinityTerm": {
              "labelSelector": {
                "matchLabels": {
                  "app.kubernetes.io/component": "server",
                  "app.kubernetes.io/name": "berth"
                }
              },
              "topologyKey": "kubernetes.io/hostname"
            },
            "weight": 100
          }
        ]
      }
    },
    "env": [],
    "extraArgs": [],
    "hostNetwork": false,
    "nodeSelector": {
      "kubernetes.io/os": "linux"
    },
    "podAnnotations": {},
    "podLabels": {},
    "podSecurityContext": {
      "runAsGroup": 65532,
      "runAsNonRoot": true,
      "runAsUser": 65532,
      "seccompProfile": {
        "type": "RuntimeDefault"
      }
    },
    "port": 9443,
    "priorityClassName": "system-cluster-critical",
    "replicas": 2,
    "resources": {
      "requests": {
        "cpu": "200m",
        "memory": "256Mi"
      }
    },
    "securityContext": {
      "allowPrivilegeEscalation": false,
      "capabilities": {
        "drop": [
          "ALL"
        ]
      },
      "readOnlyRootFilesystem": true
    },
    "tolerations": [
      {
        "key": "CriticalAddonsOnly",
        "operator": "Exists"
      }
    ],
    "topologySpreadConstraints": []
  },
  "wiring": "own-scheduler"
}` }}
{{- range $name, $default := $defaults }}
{{- if kindIs "invalid" (index $.Values $name) }}
{{- $_ := set $.Values $name $default }}
{{- else if kindIs "map" $default }}
{{- range $field, $value := $default }}
{{- if kindIs "invalid" (index $.Values $name $field) }}
{{- $_ := set (index $.Values $name) $field $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
