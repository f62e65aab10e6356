{{- /* kustomize makes this one with its own generator. */}}
{{- $settings := include "hami.operatorSettings" . | fromYaml }}
{{- $scheduler := .Files.Get "kube-scheduler.yaml" | fromYaml }}
{{- $_ := set $scheduler.leaderElection "resourceNamespace" .Release.Namespace }}
{{- range $scheduler.profiles }}
{{- $name := replace "hami-scheduler" ($settings.scheduler_name | default "hami-scheduler") .schedulerName }}
{{- $_ := set . "schedulerName" $name }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: hami-operator-config
  namespace: {{ .Release.Namespace | quote }}
data:
  settings.yaml: |
    {{- toYaml $settings | nindent 4 }}
  kube-scheduler.yaml: |
    {{- toYaml $scheduler | nindent 4 }}
