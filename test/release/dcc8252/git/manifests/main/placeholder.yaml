apiVersion: v1
kind: ConfigMap
metadata:
  name: paddock-default
  namespace: t-8f879ce773
