# All that the pipeline and its runners need in a cluster, except Secrets: kubectl apply --kustomize cluster
# paddock init offers to apply it, and to create the Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - runners/rbac.yaml
