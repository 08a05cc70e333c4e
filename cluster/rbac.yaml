# The accounts and rights of the pipeline: kubectl apply --filename cluster/rbac.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: paddock
---
# The model servers run as this account. Give it read access to the weights' bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-weights
  namespace: paddock
# A model server never calls the Kubernetes API.
automountServiceAccountToken: false
---
# The gateway runs as this account. Give it the policy in gateway/store-policy.json.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-gateway
  namespace: paddock
automountServiceAccountToken: false
---
# A kubeconfig in the secret KUBECONFIG_TEXT signs in as this account. Never run a runner as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-deployer
  namespace: paddock
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: paddock-deployer
  namespace: paddock
rules:
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list, create, patch, delete]
  # For the gateway.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, create, patch, delete]
  # Needed to report why a model server did not start.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: paddock-deployer
  namespace: paddock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: paddock-deployer
subjects:
  - kind: ServiceAccount
    name: paddock-deployer
    namespace: paddock
