# These switch on the policy that refuses what resources.yaml would miscount. It comes with the operator.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-kueue-shares
spec:
  policyName: hami-operator-kueue-shares
  validationActions: [Deny]
---
# Once more for each LimitRange in the namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hami-operator-kueue-shares-limit-ranges
spec:
  policyName: hami-operator-kueue-shares
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
