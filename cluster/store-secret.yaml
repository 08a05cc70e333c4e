# The credentials with which model servers read the weights. paddock init creates this Secret.
# To do it by hand, fill in a copy outside git, with keys that have store-policy.json:
#   kubectl apply --filename my-store-secret.yaml
# If pods get a cloud IAM role, give the role to the service account paddock-weights instead.
apiVersion: v1
kind: Secret
metadata:
  name: paddock-store
  namespace: paddock
  # Pods read the variables below. Only a cluster with `initializer_from: kserve` reads these annotations.
  annotations:
    serving.kserve.io/s3-region: us-east-1
    # serving.kserve.io/s3-endpoint: store.example.com
    # serving.kserve.io/s3-usevirtualbucket: "true"
stringData:
  AWS_ACCESS_KEY_ID: REPLACE_ME
  AWS_SECRET_ACCESS_KEY: REPLACE_ME
  AWS_DEFAULT_REGION: us-east-1
  # AWS_ENDPOINT_URL: https://store.example.com
---
# KServe's own initializer finds the Secret through the account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-weights
  namespace: paddock
automountServiceAccountToken: false
secrets:
  - name: paddock-store
