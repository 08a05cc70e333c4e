# Lets the default branch's jobs deploy: kubectl apply --filename cluster/oidc/rbac.yaml
# Needs cluster/rbac.yaml, and an API server that names jobs as authentication.yaml does.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paddock-jobs
  namespace: paddock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: paddock-deployer
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: "paddock:refs/heads/main"
