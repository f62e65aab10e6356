# Built by `make manifests` from templates/consent.yaml.
# These two may be changed at any time, also on a namespace, and the webhook sees only new pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hami-operator-consent
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: gives-consent
      expression: >-
        has(object.metadata.annotations) && ('hami.io/idle-after' in object.metadata.annotations
        || 'hami.io/movable' in object.metadata.annotations)
  variables:
    - name: now
      expression: object.metadata.annotations
    # A mistake that is already there does not stand in the way of other changes.
    - name: changed
      expression: >-
        ['hami.io/idle-after', 'hami.io/movable'].filter(key, key in variables.now
          && (oldObject == null || oldObject.metadata.?annotations[?key] != variables.now[?key]))
    - name: time
      expression: variables.now['hami.io/idle-after'].trim().lowerAscii()
  validations:
    - expression: >-
        !('hami.io/idle-after' in variables.changed) || variables.time in ['never', 'false', 'off']
        || size(variables.time) <= 40 && variables.time.matches('[1-9]') && variables.time.matches(
          '^([0-9]+([.][0-9]+)? *([smhd]|(sec|second|min|minute|hr|hour|day)s?) *)+$')
      message: hami.io/idle-after takes a time above 0 with its unit, such as 30m, 1h30m or 2d, or never
    - expression: >-
        !('hami.io/movable' in variables.changed)
        || variables.now['hami.io/movable'].trim().lowerAscii() in ['true', 'false', 't', 'f', '1', '0']
      message: hami.io/movable takes true or false
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-consent
spec:
  policyName: hami-operator-consent
  validationActions: [Deny]
