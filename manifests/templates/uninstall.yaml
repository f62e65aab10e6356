# After `helm uninstall` nobody would lift our gate from the waiting pods. By the time that this runs
# the webhook is gone, so no more pods get one.
{{- define "hami.afterUninstall" }}
  name: hami-operator-ungate
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-weight: {{ . | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hami.afterUninstall" 0 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "hami.afterUninstall" 0 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "hami.afterUninstall" 0 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hami-operator-ungate}
subjects:
  - {kind: ServiceAccount, name: hami-operator-ungate, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "hami.afterUninstall" 1 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  backoffLimit: 2
  # Less than Helm's patience, so that it removes these objects also when the image is missing.
  activeDeadlineSeconds: 280
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: hami-operator-ungate
      enableServiceLinks: false
      {{- include "hami.field" (list "imagePullSecrets" .Values.imagePullSecrets 6) }}
      {{- include "hami.field" (list "nodeSelector" .Values.operator.nodeSelector 6) }}
      {{- include "hami.field" (list "tolerations" .Values.operator.tolerations 6) }}
      {{- include "hami.field" (list "affinity" .Values.operator.affinity 6) }}
      securityContext:
        runAsNonRoot: true
        {{- if not .Values.openshift }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ungate
          {{- include "hami.image" (list . .Values.image .Chart.AppVersion) }}
          args: [ungate]
          {{- include "hami.field" (list "resources" .Values.operator.resources 10) }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
