# Built by `make manifests` from templates/operator.yaml.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hami-operator
  namespace: "hami-system"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: hami-operator
      app.kubernetes.io/component: operator
---
apiVersion: v1
kind: Service
metadata:
  name: hami-operator
  namespace: "hami-system"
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
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hami-operator
  namespace: "hami-system"
  labels: &labels
    app.kubernetes.io/name: hami-operator
    app.kubernetes.io/component: operator
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        kubectl.kubernetes.io/default-container: operator
    spec:
      serviceAccountName: hami-operator
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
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
          image: "hami-operator"
          args:
            - scheduler-config
            - --config=/etc/hami-operator/settings.yaml
            - /etc/hami-operator/kube-scheduler.yaml
            - /etc/kube-scheduler/config.yaml
          resources:
            limits:
              memory: 1536Mi
            requests:
              cpu: 250m
              memory: 300Mi
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/hami-operator, readOnly: true}
            - {name: scheduler-config, mountPath: /etc/kube-scheduler}
      containers:
        - name: operator
          image: "hami-operator"
          args: [run, --config=/etc/hami-operator/settings.yaml]
          env:
            - name: HAMI_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 9395}
            - {name: webhook, containerPort: 9443}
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
          resources:
            limits:
              memory: 1536Mi
            requests:
              cpu: 250m
              memory: 300Mi
          securityContext: *confined
          volumeMounts:
            - {name: config, mountPath: /etc/hami-operator, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        - name: kube-scheduler
          image: "kube-scheduler"
          command:
            - kube-scheduler
            - --config=/etc/kube-scheduler/config.yaml
            - --secure-port=0
          # These probe the operator: when it is dead, this container must give up the Lease.
          startupProbe: *started
          livenessProbe:
            httpGet: {path: /healthz, port: 9395}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: 100m
              memory: 128Mi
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
