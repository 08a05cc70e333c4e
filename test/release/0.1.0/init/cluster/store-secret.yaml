# How model servers read the weights. Fill in a copy outside git, with keys that can only read:
#   kubectl apply --filename my-store-secret.yaml
# Where pods get a role from the cloud, give that to the account paddock-weights instead.
apiVersion: v1
kind: Secret
metadata:
  name: paddock-store
  namespace: paddock
  # KServe reads these, and plain Deployments and the streamer read the variables below.
  annotations:
    serving.kserve.io/s3-region: us-east-1
    # serving.kserve.io/s3-endpoint: store.example.com
stringData:
  AWS_ACCESS_KEY_ID: REPLACE_ME
  AWS_SECRET_ACCESS_KEY: REPLACE_ME
  AWS_DEFAULT_REGION: us-east-1
  # AWS_ENDPOINT_URL: https://store.example.com
---
# KServe finds the Secret through the account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: paddock-weights
  namespace: paddock
automountServiceAccountToken: false
secrets:
  - name: paddock-store
