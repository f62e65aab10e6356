{{/* (name, value, indent): a field that is left out when its value is empty. */}}
{{- define "hami.field" }}
{{- $indent := index . 2 }}
{{- if index . 1 }}
{{- printf "%s:" (first .) | nindent $indent }}
{{- index . 1 | toYaml | nindent (add $indent 2 | int) }}
{{- end }}
{{- end }}

{{/* (chart, image, default tag): a container's image fields. */}}
{{- define "hami.image" }}
{{- $image := index . 1 }}
{{- $name := $image.repository }}
{{- with (first .).Values.registry }}
{{- /* As for a runtime, the first part is a host if it has a dot or a port, or is localhost. */}}
{{- $name = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^([^/]*[.:][^/]*|localhost)/" $name "") }}
{{- end }}
{{- $tag := $image.tag | default (last .) | required (printf "the image %s needs a tag" $name) }}
          image: {{ print $name (ternary "@" ":" (hasPrefix "sha256:" $tag)) $tag | quote }}
          {{- with $image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
{{- end }}

{{/* (where, settings, wired): settings under our own spelling. `wired` says why some are refused. */}}
{{- define "hami.settings" }}
{{- $where := first . }}
{{- $wired := last . }}
{{- $settings := dict }}
{{- range $key, $value := index . 1 }}
{{- $name := replace "-" "_" $key }}
{{- if hasKey $wired $name }}
{{- fail (printf "%s.%s cannot be set: %s" $where $key (get $wired $name)) }}
{{- end }}
{{- $_ := set $settings $name $value }}
{{- end }}
{{- toYaml $settings }}
{{- end }}

{{- define "hami.operatorSettings" }}
{{- $wired := dict
  "namespace" "use helm's --namespace"
  "identity" "each replica has its pod's name"
  "runtime_class" "use runtimeClass, which the agent gets too"
}}
{{- range list "metrics_port" "extender_port" "autoscaler_port" }}
{{- $_ := set $wired . "the chart fixes this port" }}
{{- end }}
{{- $settings := include "hami.settings" (list "operator.settings" .Values.operator.settings $wired) | fromYaml }}
{{- if eq (toString $settings.scheduler_name) "default-scheduler" }}
{{- fail "operator.settings.scheduler_name cannot be default-scheduler: ours would compete with the cluster's own for every pod" }}
{{- end }}
{{- if has (int $settings.webhook_port) (list 9395 9396 9397) }}
{{- fail (printf "operator.settings.webhook_port cannot be %v: ports 9395 to 9397 are taken" $settings.webhook_port) }}
{{- end }}
{{- with .Values.runtimeClass }}
{{- $_ := set $settings "runtime_class" . }}
{{- end }}
{{- toYaml $settings }}
{{- end }}

{{- define "hami.agentSettings" }}
{{- $wired := dict
  "hook_dir" "use agent.hostPaths.hook"
  "lock_dir" "use agent.hostPaths.locks"
  "kubelet_dir" "use agent.hostPaths.devicePlugins and agent.hostPaths.podResources"
  "cdi_dir" "use agent.hostPaths.cdi"
  "host_root" "the chart mounts the host at /host"
  "manage_mig" "give the nodes the label hami.io/mig=true"
  "node_name" "each agent has its node's name"
  "metrics_port" "the chart fixes this port"
}}
{{- $settings := include "hami.settings" (list "agent.settings" .Values.agent.settings $wired) | fromYaml }}
{{- /* The agent offers NVIDIA's resources under the names that the operator knows. */}}
{{- range $section, $given := .Values.operator.settings }}
{{- if and (eq (lower $section) "nvidia") (kindIs "map" $given) }}
{{- range $key, $name := $given }}
{{- if hasPrefix "resource" (lower $key) }}
{{- $_ := set $settings "nvidia" (merge (dict $key $name) ($settings.nvidia | default dict)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $_ := set $settings "hook_dir" .Values.agent.hostPaths.hook }}
{{- $_ := set $settings "lock_dir" .Values.agent.hostPaths.locks }}
{{- toYaml $settings }}
{{- end }}

{{/* Those of the agent's settings that take a restart. It follows the others as it runs. */}}
{{- define "hami.agentStartSettings" }}
{{- omit . "nodes" "nodeconfig" "split_count" "memory_scaling" "core_scaling" "unified_memory"
  "excluded_cards" "ignored_xids" "recovery_seconds" "library_log_level" "disable_core_limit"
  "numa_hints" "reset_xids" "offer_reserved_memory" "mode" "mig_cards"
  | toYaml }}
{{- end }}

{{/* The default is here, because Helm would merge one in values.yaml into the user's selector. */}}
{{- define "hami.agentNodes" }}
{{- .Values.agent.nodeSelector | default (dict "gpu" "on") | toYaml }}
{{- end }}

{{/* The pods that admission looks at. */}}
{{- define "hami.selectors" }}
    {{- range $name := list "namespaceSelector" "objectSelector" }}
    {{- $given := get $.Values.webhook $name | default dict }}
    {{ $name }}:
      {{- include "hami.field" (list "matchLabels" $given.matchLabels 6) }}
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
        {{- range $given.matchExpressions }}
        - {{ toJson . }}
        {{- end }}
    {{- end }}
{{- end }}
