# For runners that are pods: kubectl apply --filename cluster/runners/rbac.yaml
# Runners get their own namespace, because anyone who can start a pod in a namespace can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: paddock-runners
---
# Bind no role to this account, and give it no cloud role: any pull request's workflow can name these runners.
# A job gets its rights from cluster/oidc/, or from the secrets of the environment paddock.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-runner
  namespace: paddock-runners
