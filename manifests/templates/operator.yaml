{{- $settings := include "hami.operatorSettings" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hami-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: &labels
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: operator
spec:
  replicas: {{ int .Values.operator.replicas }}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        kubectl.kubernetes.io/default-container: operator
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum | quote }}
    spec:
      serviceAccountName: hami-operator
      priorityClassName: system-cluster-critical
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      initContainers:
        # kube-scheduler must leave to us every resource that the settings name.
        - name: scheduler-config
          {{- include "hami.image" (list . .Values.image .Chart.AppVersion) }}
          args:
            - scheduler-config
            - --config=/etc/hami-operator/settings.yaml
            - /etc/hami-operator/kube-scheduler.yaml
            - /etc/kube-scheduler/config.yaml
          {{- include "hami.field" (list "resources" .Values.operator.resources 10) }}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/hami-operator, readOnly: true}
            - {name: scheduler-config, mountPath: /etc/kube-scheduler}
      containers:
        - name: operator
          {{- include "hami.image" (list . .Values.image .Chart.AppVersion) }}
          args: [run, --config=/etc/hami-operator/settings.yaml]
          env:
            - name: HAMI_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 9395}
            - {name: webhook, containerPort: {{ $settings.webhook_port | default 9443 | int }}}
            - {name: autoscaler, containerPort: 9397}
          startupProbe: &started
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 9395}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Serve admission until the Service has stopped sending it here.
            preStop:
              sleep: {seconds: 5}
          {{- include "hami.field" (list "resources" .Values.operator.resources 10) }}
          securityContext: *confined
          volumeMounts:
            - {name: config, mountPath: /etc/hami-operator, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        - name: kube-scheduler
          {{- /* A managed cluster adds a suffix, as in v1.33.5-eks-113cf36, and people type 1.33. */}}
          {{- $cluster := regexFind "[0-9]+([.][0-9]+)+" .Capabilities.KubeVersion.Version }}
          {{- $version := print "v" (semver $cluster).String }}
          {{- include "hami.image" (list . .Values.kubeScheduler.image $version) }}
          command:
            - kube-scheduler
            - --config=/etc/kube-scheduler/config.yaml
            - --secure-port=0
            {{- range $gate, $on := .Values.kubeScheduler.featureGates }}
            - {{ printf "--feature-gates=%s=%t" $gate $on | quote }}
            {{- end }}
          # These probe the operator: when it is dead, this container must give up the Lease.
          startupProbe: *started
          livenessProbe:
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
          {{- include "hami.field" (list "resources" .Values.kubeScheduler.resources 10) }}
          securityContext: *confined
          volumeMounts:
            - {name: scheduler-config, mountPath: /etc/kube-scheduler, readOnly: true}
      volumes:
        - name: scheduler-config
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: config
          configMap: {name: hami-operator-config}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: hami-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: &labels
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: operator
spec:
  selector: *labels
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 9395, targetPort: metrics}
    - {name: autoscaler, port: 9397, targetPort: autoscaler}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hami-operator
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: hami-operator
      app.kubernetes.io/component: operator
