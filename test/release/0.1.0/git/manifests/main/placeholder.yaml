apiVersion: v1
kind: ConfigMap
metadata:
  name: paddock-default
  namespace: t-c83952e88a
