webhook:
  annotations:
    # Otherwise AKS edits the namespace selector, and the next `helm upgrade` conflicts with it.
    admissions.enforcer/disabled: "true"
