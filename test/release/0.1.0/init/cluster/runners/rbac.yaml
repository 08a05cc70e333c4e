# For runners that are pods: kubectl apply --filename cluster/runners/rbac.yaml
# They have a namespace of their own, because whoever may start a pod in one can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: paddock-runners
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-runner
  namespace: paddock-runners
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paddock-runner
  namespace: paddock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: paddock-deployer
subjects:
  - kind: ServiceAccount
    name: paddock-runner
    namespace: paddock-runners
