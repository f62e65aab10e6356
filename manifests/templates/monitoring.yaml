{{- /* These are written in monitoring/, where kustomize takes them as components. */}}
{{- $files := list }}
{{- if .Values.monitoring.prometheus }}
{{- $files = list "prometheus/monitors.yaml" "prometheus/alerts.yaml" }}
{{- end }}
{{- if .Values.monitoring.legacyNames }}
{{- $files = append $files "legacy-names/rules.yaml" }}
{{- end }}
{{- range $files }}
{{- range $.Files.Get (print "monitoring/" .) | splitList "\n---" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "namespace" $.Release.Namespace }}
{{- with merge dict ($object.metadata.labels | default dict) ($.Values.monitoring.labels | default dict) }}
{{- $_ := set $object.metadata "labels" . }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hami-dashboards
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict (.Values.monitoring.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  {{- (.Files.Glob "monitoring/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
